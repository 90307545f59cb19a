//! `#[derive(FromYaml)]`. The trait of that name in `egressd-policy` describes the attributes.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Data, DataEnum, DataStruct, DeriveInput, Error, Field, Meta, Token};

#[proc_macro_derive(FromYaml, attributes(yaml))]
pub fn derive_from_yaml(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    let impls = match &input.data {
        Data::Struct(data) => derive_mapping(&input, data),
        Data::Enum(data) => Ok(derive_words(&input, data)),
        Data::Union(_) => Err(Error::new_spanned(&input, "expected a struct or an enum")),
    };
    let impls = impls.unwrap_or_else(Error::into_compile_error);
    quote!(const _: () = { use crate::parse::{self, Node, Reader}; #impls };).into()
}

fn derive_words(input: &DeriveInput, data: &DataEnum) -> TokenStream {
    let name = &input.ident;
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let words = variants.iter().map(|name| name.to_string().to_lowercase());
    quote! {
        impl parse::FromYaml for #name {
            fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
                reader.choice(node, &[#((#words, Self::#variants)),*])
            }
        }
    }
}

fn derive_mapping(input: &DeriveInput, data: &DataStruct) -> syn::Result<TokenStream> {
    let (mut keys, mut required, mut merges) = (Vec::new(), Vec::new(), Vec::new());
    let (mut shorthand, mut record_key) = (quote!(None), quote!());
    for field in &data.fields {
        let name =
            (field.ident.as_ref()).ok_or_else(|| Error::new_spanned(field, "expected a name"))?;
        let key = name.unraw().to_string();
        let fill =
            |read| quote!(parse::Slot::fill(&mut self.#name, reader, node, |reader, node| #read));
        let mut merge = quote!(parse::FromYaml::merge(&mut self.#name, reader, node));
        for option in options(field, "yaml")? {
            let function = option.require_name_value().map(|option| &option.value);
            match option.path().require_ident()?.to_string().as_str() {
                "required" => required.push(key.clone()),
                "shorthand" => shorthand = quote!(Some(#key)),
                "keys_given" => record_key = quote!(self.#name.push(key);),
                "parse" => merge = function.map(|f| fill(quote!(reader.scalar(node, #f))))?,
                "read" => merge = function.map(|f| fill(quote!(#f(reader, node))))?,
                "merge" => merge = function.map(|f| quote!(#f(&mut self.#name, reader, node)))?,
                "merge_self" => merge = function.map(|f| quote!(#f(self, reader, node)))?,
                _ => return Err(Error::new_spanned(&option, "unknown option")),
            }
        }
        if !(options(field, "serde")?.iter()).any(|option| option.path().is_ident("skip")) {
            keys.push(key);
            merges.push(merge);
        }
    }
    let name = &input.ident;
    Ok(quote! {
        impl parse::Mapping for #name {
            const KEYS: &[&str] = &[#(#keys),*];
            const REQUIRED: &[&str] = &[#(#required),*];
            const SHORTHAND: Option<&str> = #shorthand;

            fn merge_key(&mut self, key: &'static str, reader: &mut Reader, node: &Node) {
                #record_key
                match key {
                    #(#keys => #merges,)*
                    _ => reader.error(node, format!("unknown key {key:?}"), ""),
                }
            }
        }
    })
}

fn options(field: &Field, attribute: &str) -> syn::Result<Vec<Meta>> {
    let mut options = Vec::new();
    for list in (field.attrs.iter()).filter(|list| list.path().is_ident(attribute)) {
        options.extend(list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?);
    }
    Ok(options)
}
