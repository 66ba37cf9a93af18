//! Checks an encoded message against its limits, and tells what decoding it would allocate.
//!
//! Decoding can multiply a message's size by a hundred, so its lists are counted first. The walk allocates nothing, and
//! stops at the first limit that is passed. It knows every message of the package `rangebase.v1`.

use crate::Result;
use crate::fields::{Value, next_field};
use crate::limits::{self, check};
use bytes::Bytes;
use std::sync::LazyLock;

/// The deepest nesting, as in prost.
const DEPTH: usize = 100;
/// The most fields in a message: twice what the largest legal request has. This bounds the walk, whatever it meets.
const FIELDS: usize = 4_000_000;
const MAX_RULES: usize = 16;

/// The guard for a `Request`.
pub static REQUEST: LazyLock<Guard> = LazyLock::new(|| {
    let rules = [
        Rule::bytes("Write.mutation", "the mutation", limits::MUTATION_BYTES),
        Rule::items("Mutation.edits", "the mutation", "edits or more", limits::MUTATION_EDITS),
        Rule::items("Branch.otherwise", "the mutation", "edits or more", limits::MUTATION_EDITS),
        Rule::items("ConditionList.conditions", "the condition", "parts or more", limits::CONDITION_PARTS),
        Rule::items("Scan.ranges", "the scan", "ranges or more", limits::SCAN_RANGES),
        Rule::items("Selection.families", "the read", "columns or more", limits::SELECTED_COLUMNS),
        Rule::items("FamilySelection.qualifiers", "the read", "columns or more", limits::SELECTED_COLUMNS),
        Rule::bytes("Selection.filter", "the filter", limits::FILTER_BYTES),
        Rule::bytes("Condition.filter", "the filter", limits::FILTER_BYTES),
        Rule::items("FilterList.filters", "the filter", "parts or more", limits::FILTER_NODES),
    ];
    Guard::new("Request", &rules, limits::DECODED_BYTES)
});

/// A limit on all occurrences of one field together, wherever they are in the message.
#[derive(Clone, Copy)]
pub struct Rule {
    /// As `Message.field`.
    field: &'static str,
    subject: &'static str,
    unit: &'static str,
    counts_bytes: bool,
    limit: usize,
}

impl Rule {
    /// For a list of messages, strings or bytes.
    pub const fn items(field: &'static str, subject: &'static str, unit: &'static str, limit: usize) -> Self {
        Self { field, subject, unit, counts_bytes: false, limit }
    }

    pub const fn bytes(field: &'static str, subject: &'static str, limit: usize) -> Self {
        Self { field, subject, unit: "bytes", counts_bytes: true, limit }
    }
}

/// A message as its `.proto` file declares it, with the size of its Rust type.
struct MessageLayout {
    name: &'static str,
    size: usize,
    fields: &'static [Declared],
}

struct Declared {
    name: &'static str,
    number: usize,
    repeated: bool,
    kind: Type,
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Number,
    Bytes,
    String,
    Message(&'static str),
}

static LAYOUTS: &[MessageLayout] = include!(concat!(env!("OUT_DIR"), "/layouts.rs"));

fn index_of(message: &str) -> usize {
    LAYOUTS.iter().position(|layout| layout.name == message).expect("the package has this message")
}

/// What one occurrence of a field costs.
#[derive(Clone, Copy, Default)]
struct Cost {
    each: usize,
    /// A `Vec` starts with room for four.
    first: usize,
    per_byte: usize,
    /// The message to walk in it.
    inner: Option<usize>,
    rule: Option<usize>,
}

/// The limits of one type of message. It never changes, and any thread may use it.
pub struct Guard {
    root: usize,
    /// By message and field number.
    costs: Vec<Vec<Cost>>,
    rules: Vec<Rule>,
    decoded_limit: usize,
}

#[derive(Default)]
struct Usage {
    decoded: usize,
    fields: usize,
    by_rule: [usize; MAX_RULES],
}

impl Guard {
    /// Panics on a name that the package does not have.
    pub fn new(message: &str, rules: &[Rule], decoded_limit: usize) -> Self {
        assert!(rules.len() <= MAX_RULES);
        let mut costs: Vec<_> = LAYOUTS.iter().map(|layout| costs_of(layout, rules)).collect();
        for (index, rule) in rules.iter().enumerate() {
            let (message, field) = rule.field.split_once('.').expect("a rule names a message and its field");
            let message = index_of(message);
            let field = LAYOUTS[message].fields.iter().find(|declared| declared.name == field);
            costs[message][field.expect("the message has this field").number].rule = Some(index);
        }
        Self { root: index_of(message), costs, rules: rules.to_vec(), decoded_limit }
    }

    /// At most so many bytes are allocated in decoding `encoded` from a [`Bytes`], which its `bytes` fields then share.
    pub fn measure(&self, encoded: &[u8]) -> Result<usize> {
        let mut usage = Usage::default();
        self.walk(self.root, encoded, 0, &mut usage).map(|()| usage.decoded)
    }

    fn walk(&self, message: usize, mut rest: &[u8], depth: usize, usage: &mut Usage) -> Result<()> {
        check("the request", depth, "levels of nesting or more", DEPTH)?;
        let mut previous = 0;
        while let Some((number, value)) = next_field(&mut rest)? {
            usage.fields += 1;
            check("the request", usage.fields, "fields or more", FIELDS)?;
            let Some(cost) = usize::try_from(number).ok().and_then(|number| self.costs[message].get(number)) else {
                continue;
            };
            let content = if let Value::Delimited(content) = value { content } else { &[] };
            if let Some(index) = cost.rule {
                let (rule, amount) = (&self.rules[index], &mut usage.by_rule[index]);
                *amount += if rule.counts_bytes { content.len() } else { 1 };
                check(rule.subject, *amount, rule.unit, rule.limit)?;
            }
            usage.decoded +=
                cost.each + cost.per_byte * content.len() + if number == previous { 0 } else { cost.first };
            check("the request", usage.decoded, "bytes or more once decoded", self.decoded_limit)?;
            previous = number;
            if let Some(inner) = cost.inner {
                self.walk(inner, content, depth + 1, usage)?;
            }
        }
        Ok(())
    }
}

fn costs_of(layout: &MessageLayout, rules: &[Rule]) -> Vec<Cost> {
    let mut costs = vec![Cost::default(); layout.fields.iter().map(|field| field.number + 1).max().unwrap_or(0)];
    for field in layout.fields {
        let (size, inner) = match field.kind {
            Type::Number => (size_of::<u64>(), None),
            Type::Bytes => (size_of::<Bytes>(), None),
            Type::String => (size_of::<String>(), None),
            Type::Message(name) => (LAYOUTS[index_of(name)].size, (!is_flat(name, rules, 0)).then(|| index_of(name))),
        };
        // A `Vec` doubles as it grows. A single message may be boxed, unless it is flat.
        let (each, first) = match field.repeated {
            true => (2 * size, 2 * size),
            false => (inner.map_or(0, |_| size), 0),
        };
        let per_byte = match field.kind {
            Type::String => 1,
            // In a packed list, each byte may be a number.
            Type::Number => each,
            Type::Bytes | Type::Message(_) => 0,
        };
        costs[field.number] = Cost { each, first, per_byte, inner, rule: None };
    }
    costs
}

/// Whether the message allocates nothing and has no rule, so that it need not be walked. An edit is such a message.
fn is_flat(message: &str, rules: &[Rule], depth: usize) -> bool {
    let is_flat_field = |field: &Declared| match field.kind {
        _ if field.repeated => false,
        Type::Number | Type::Bytes => true,
        Type::String => false,
        Type::Message(inner) => is_flat(inner, rules, depth + 1),
    };
    // Only a message that contains itself goes so deep.
    depth < LAYOUTS.len()
        && !rules.iter().any(|rule| rule.field.split('.').next() == Some(message))
        && LAYOUTS[index_of(message)].fields.iter().all(is_flat_field)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::*;
    use prost::Message;

    fn mutation(edits: usize) -> Vec<u8> {
        let mutation = Mutation { row: "r".into(), edits: vec![Edit::default(); edits], condition: None };
        let write = Write { kind: Some(write::Kind::Mutation(mutation)), ..Default::default() };
        Request { kind: Some(request::Kind::Write(write)), ..Default::default() }.encode_to_vec()
    }

    fn filtered_get(kind: filter::Kind) -> Vec<u8> {
        let selection = Selection { filter: Some(Filter { kind: Some(kind) }.into()), ..Default::default() };
        let get = Get { selection: Some(selection), ..Default::default() };
        Request { kind: Some(request::Kind::Get(get)), ..Default::default() }.encode_to_vec()
    }

    #[track_caller]
    fn assert_refused(encoded: &[u8], words: &str) {
        let error = REQUEST.measure(encoded).unwrap_err();
        assert!(error.code() == Code::LimitExceeded && error.message.contains(words), "{error}");
    }

    #[test]
    fn the_estimate_covers_what_decoding_allocates() {
        for edits in [1, 5, 1025, limits::MUTATION_EDITS] {
            let encoded = mutation(edits);
            let Some(request::Kind::Write(Write { kind: Some(write::Kind::Mutation(decoded)), .. })) =
                Request::decode(&encoded[..]).unwrap().kind
            else {
                unreachable!()
            };
            let allocated = decoded.edits.capacity() * size_of::<Edit>();
            assert!((allocated..2 * allocated + 1024).contains(&REQUEST.measure(&encoded).unwrap()), "{edits}");
        }
    }

    #[test]
    fn lists_are_counted_across_the_pieces_that_decoding_would_join() {
        assert_refused(&mutation(limits::MUTATION_EDITS + 1), "100001 edits or more; the limit is 100000");
        assert_refused(&mutation(1000).repeat(101), "the limit is 100000");
    }

    #[test]
    fn a_list_without_a_limit_of_its_own_is_bounded_by_its_decoded_size() {
        let ranges = vec![KeyRange::default(); 600_000];
        assert_refused(&filtered_get(filter::Kind::RowRanges(RowRangesFilter { ranges })), "once decoded");
    }

    #[test]
    fn nesting_and_unknown_fields_are_bounded() {
        let skip = |inner, _| filter::Kind::Skip(Filter { kind: Some(inner) }.into());
        assert_refused(&filtered_get((0..200).fold(filter::Kind::Page(1), skip)), "levels of nesting");
        assert_refused(&[15 << 3, 0].repeat(FIELDS + 1), "fields or more");
    }

    #[test]
    fn a_cut_message_is_an_error() {
        let encoded = mutation(3);
        for length in 1..encoded.len() {
            assert_eq!(REQUEST.measure(&encoded[..length]).unwrap_err().code(), Code::InvalidArgument);
        }
    }
}
