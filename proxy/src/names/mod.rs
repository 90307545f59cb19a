//! The name server of a sandbox or a gateway. It gives every name a synthetic address and asks nobody, so a query
//! carries nothing out; the decision comes when the address is dialled.

mod address_book;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, OnceLock};

use hickory_resolver::proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use parking_lot::Mutex;

pub(crate) use address_book::{AddressBook, addresses_for};
pub use address_book::{MAX_NAMES_OF_CALLER, NameKey, NameRequest};

/// Some clients refuse every special-purpose range. This block looks public to them but serves no
/// public host, and no packet of a sandbox goes there.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(28, 18, 0, 10);
/// Past this many names, the oldest one's address is given out again.
const MAX_NAMES: usize = 65_000;
pub(crate) const TTL_SECONDS: u32 = 60;

/// The synthetic addresses that one sandbox, or the callers of one gateway, have been given.
#[derive(Default)]
pub struct Names {
    table: Mutex<Table>,
    /// A gateway has this in place of the table.
    book: OnceLock<AddressBook>,
}

#[derive(Default)]
struct Table {
    /// As the client spelled them, since DLP needs the case.
    spellings: Vec<Arc<str>>,
    positions: HashMap<Arc<str>, u32>,
    next: usize,
}

impl Names {
    pub(crate) fn address_book(&self) -> Option<&AddressBook> {
        self.book.get()
    }

    pub(crate) fn use_address_book(&self, book: AddressBook) {
        let _ = self.book.set(book);
    }

    pub(crate) fn address_of(&self, spelling: &str) -> Ipv4Addr {
        let table = &mut *self.table.lock();
        let position = table.positions.get(spelling).copied().unwrap_or_else(|| {
            let (position, spelling) = (table.next, Arc::<str>::from(spelling));
            table.next = (position + 1) % MAX_NAMES;
            match table.spellings.get_mut(position) {
                Some(oldest) => {
                    _ = table
                        .positions
                        .remove(&std::mem::replace(oldest, spelling.clone()))
                }
                None => table.spellings.push(spelling.clone()),
            }
            *table.positions.entry(spelling).or_insert(position as u32)
        });
        Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + position)
    }

    pub fn spelling_of(&self, address: IpAddr) -> Option<Arc<str>> {
        let IpAddr::V4(address) = address.to_canonical() else {
            return None;
        };
        let position = address.to_bits().checked_sub(FIRST_ADDRESS.to_bits())?;
        self.table.lock().spellings.get(position as usize).cloned()
    }

    /// Only A queries get a record; every other type gets an empty answer at once.
    pub fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        Self::reply(query, |name| self.address_of(name))?
            .to_vec()
            .ok()
    }

    pub(crate) fn reply(
        query: &[u8],
        address_of: impl FnOnce(&str) -> Ipv4Addr,
    ) -> Option<Message> {
        let query = Message::from_vec(query).ok()?;
        if query.metadata.message_type != MessageType::Query {
            return None;
        }
        let mut answer = Message::response(query.metadata.id, query.metadata.op_code);
        answer.metadata.recursion_desired = query.metadata.recursion_desired;
        answer.metadata.recursion_available = true;
        match (query.queries.as_slice(), query.metadata.op_code) {
            ([question], OpCode::Query) => {
                answer.add_query(question.clone());
                let labels: Vec<_> = question.name.iter().map(String::from_utf8_lossy).collect();
                let is_local = labels
                    .last()
                    .is_some_and(|top| top.eq_ignore_ascii_case("localhost"));
                match question.query_type {
                    RecordType::A => {
                        let address = if is_local {
                            Ipv4Addr::LOCALHOST
                        } else {
                            address_of(&labels.join("."))
                        };
                        answer.add_answer(Record::from_rdata(
                            question.name.clone(),
                            TTL_SECONDS,
                            RData::A(address.into()),
                        ));
                    }
                    RecordType::PTR => answer.metadata.response_code = ResponseCode::NXDomain,
                    _ => {}
                }
            }
            _ => answer.metadata.response_code = ResponseCode::NotImp,
        }
        Some(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_maps_back_to_its_name_until_the_table_wraps() {
        let names = Names::default();
        let first = names.address_of("first.example");
        assert_eq!(names.address_of("first.example"), first);
        assert_eq!(
            names.spelling_of(first.into()).as_deref(),
            Some("first.example")
        );
        let last = (0..MAX_NAMES)
            .map(|number| names.address_of(&format!("n{number}")))
            .last();
        assert_eq!(last, Some(first));
        assert_ne!(names.address_of("first.example"), first);
        assert_eq!(names.table.lock().positions.len(), MAX_NAMES);
    }
}
