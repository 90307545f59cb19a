//! Looking into the syntax tree of a condition.

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue};

/// The expression and all inside it.
pub(super) fn walk(top: &IdedExpr) -> Vec<&IdedExpr> {
    use cel::common::ast::EntryExpr::{MapEntry, StructField};
    let mut parts = vec![top];
    let mut next = 0;
    while let Some(&part) = parts.get(next) {
        next += 1;
        let entries = match &part.expr {
            Expr::Map(map) => &map.entries[..],
            Expr::Struct(fields) => &fields.entries,
            _ => &[],
        };
        for entry in entries {
            match &entry.expr {
                MapEntry(entry) => parts.extend([&entry.key, &entry.value]),
                StructField(field) => parts.push(&field.value),
            }
        }
        match &part.expr {
            Expr::Call(call) => parts.extend(call.target.as_deref().into_iter().chain(&call.args)),
            Expr::Comprehension(each) => parts.extend([&each.iter_range, &each.loop_step]),
            Expr::List(list) => parts.extend(&list.elements),
            Expr::Select(select) => parts.push(&select.operand),
            _ => {}
        }
    }
    parts
}

pub(super) fn event_field(part: &IdedExpr) -> Option<&str> {
    let Expr::Select(select) = &part.expr else {
        return None;
    };
    matches!(&select.operand.expr, Expr::Ident(name) if name == "event" && !select.test)
        .then_some(&select.field)
}

/// A literal, or the members of a list of them.
pub(super) fn literals(part: &IdedExpr) -> Option<Vec<&LiteralValue>> {
    let members = match &part.expr {
        Expr::List(list) => &list.elements,
        _ => std::slice::from_ref(part),
    };
    members
        .iter()
        .map(|member| {
            if let Expr::Literal(literal) = &member.expr {
                Some(literal)
            } else {
                None
            }
        })
        .collect()
}

pub(super) fn text(literal: &LiteralValue) -> Option<&str> {
    if let LiteralValue::String(text) = literal {
        Some(text.inner())
    } else {
        None
    }
}

pub(super) fn number(literal: &LiteralValue) -> Option<i64> {
    if let LiteralValue::Int(number) = literal {
        Some(*number.inner())
    } else {
        None
    }
}
