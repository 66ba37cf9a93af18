use super::expression::parts_and_depth;
use super::*;
use crate::translate::{filter::filter as translate, weight};
use crate::wire::JavaObject;
use crate::wire::spark_where::Field;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use prost::Message;
use rangebase_proto::comparison::{Comparator, Op};
use rangebase_proto::filter::Kind;
use rangebase_proto::{Comparison, validate};
use std::cmp::Ordering;

/// The row key is the field `k`. Each other field is the column `f:NAME`.
const FIELDS: [&str; 7] = ["k", "short", "int", "long", "float", "double", "text"];

/// A value or none for each of `FIELDS`.
type Row = Vec<Option<Vec<u8>>>;

fn object(expression: &str, operands: &[Vec<u8>], encoder_class: &'static str) -> JavaObject {
    let field = |name: &'static str| {
        let (family, qualifier) = if name == "k" { ("", "key") } else { ("f", name) };
        Field { family: family.into(), qualifier: qualifier.into(), name: name.into() }
    };
    let arguments = wire::SparkWhere {
        expression: expression.to_owned().into(),
        operands: operands.iter().cloned().map(Bytes::from).collect(),
        fields: FIELDS.map(field).into(),
        encoder_class: encoder_class.into(),
    };
    JavaObject { class: CLASS.into(), arguments: arguments.encode_to_vec().into() }
}

/// Also checks that the translation keeps to the limits and to its measure.
fn translated(expression: &str, operands: &[Vec<u8>]) -> Result<Filter> {
    let object = object(expression, operands, ENCODER);
    let (weight, size) = (weight::filter(&object)?, measure(&object.arguments)?);
    let filter = translate(object)?;
    validate::filter(&filter).unwrap();
    let parts = parts_and_depth(&filter).0;
    assert!(parts <= size.parts);
    assert!(parts * size_of::<Filter>() + filter.encoded_len() <= weight);
    Ok(filter)
}

fn passes(filter: &Filter, row: &Row) -> bool {
    let holds = |test: &Comparison, stored: &[u8]| {
        let order = match test.comparator.as_ref().unwrap() {
            Comparator::Binary(given) => stored.cmp(given),
            Comparator::BinaryPrefix(given) => stored[..stored.len().min(given.len())].cmp(given),
            other => panic!("{other:?}"),
        };
        match test.op() {
            Op::Equal => order.is_eq(),
            Op::NotEqual => order.is_ne(),
            Op::Less => order.is_lt(),
            Op::LessOrEqual => order.is_le(),
            Op::Greater => order.is_gt(),
            Op::GreaterOrEqual => order.is_ge(),
            Op::Never => false,
        }
    };
    match filter.kind.as_ref().unwrap() {
        Kind::All(list) => list.filters.iter().all(|part| passes(part, row)),
        Kind::Any(list) => list.filters.is_empty() || list.filters.iter().any(|part| passes(part, row)),
        Kind::Row(test) => holds(test, row[0].as_ref().unwrap()),
        Kind::SingleColumnValue(column) => {
            let stored = &row[FIELDS.iter().position(|name| column.qualifier == name).unwrap()];
            let test = column.comparison.as_ref().unwrap();
            stored.as_ref().map_or(!column.filter_if_missing, |stored| holds(test, stored))
        }
        other => panic!("{other:?}"),
    }
}

fn row_with(name: &str, value: Option<&[u8]>) -> Row {
    let value_of = |field: &str| if field == name { value } else { (field == "k").then_some(&b"row"[..]) };
    FIELDS.iter().map(|field| value_of(field).map(<[u8]>::to_vec)).collect()
}

#[derive(Clone, Debug)]
enum Clause {
    Test { field: usize, command: &'static str, operand: Vec<u8> },
    Join(Box<Clause>, &'static str, Box<Clause>),
}

#[derive(Clone, Copy, PartialEq)]
enum Judge {
    Connector,
    Spark,
}

/// The type byte of each of `FIELDS`.
const TYPES: [u8; 7] = [2, 1, 2, 3, 4, 5, 6];

impl Clause {
    fn spelled(&self, operands: &mut Vec<Vec<u8>>) -> String {
        match self {
            Self::Join(left, gate, right) => {
                format!("( {} {gate} {} )", left.spelled(operands), right.spelled(operands))
            }
            Self::Test { command: "Pass", .. } => "dummy Pass -1".into(),
            Self::Test { field, command: command @ ("isNull" | "isNotNull"), .. } => {
                format!("{} {command}", FIELDS[*field])
            }
            Self::Test { field, command, operand } => {
                let kind = command.starts_with(['<', '>']).then_some(TYPES[*field]);
                operands.push(kind.into_iter().chain(operand.iter().copied()).collect());
                format!("{} {command} {}", FIELDS[*field], operands.len() - 1)
            }
        }
    }

    /// Whether the clause holds where each of its tests needs the word of one of `judges`.
    fn holds(&self, row: &Row, judges: &[Judge]) -> bool {
        match self {
            Self::Join(left, "AND", right) => left.holds(row, judges) && right.holds(row, judges),
            Self::Join(left, _, right) => left.holds(row, judges) || right.holds(row, judges),
            Self::Test { field, command, operand } => {
                judges.iter().any(|judge| judge.accepts(TYPES[*field], row[*field].as_deref(), command, operand))
            }
        }
    }
}

impl Judge {
    fn accepts(self, kind: u8, stored: Option<&[u8]>, command: &str, given: &[u8]) -> bool {
        let stored = stored.filter(|value| self == Self::Connector || !value.is_empty());
        let Some(stored) = stored else { return matches!(command, "isNull" | "Pass") };
        match command {
            "Pass" | "isNotNull" => true,
            "isNull" => false,
            "startsWith" => stored.starts_with(given),
            "!=" => stored != given,
            "==" if self == Self::Connector => stored == given,
            "==" => self.order(kind, stored, given).is_eq(),
            "<" => self.order(kind, stored, given).is_lt(),
            "<=" => self.order(kind, stored, given).is_le(),
            ">" => self.order(kind, stored, given).is_gt(),
            _ => self.order(kind, stored, given).is_ge(),
        }
    }

    fn order(self, kind: u8, stored: &[u8], given: &[u8]) -> Ordering {
        let integer = |bytes: &[u8]| bytes[1..].iter().fold(i64::from(bytes[0] as i8), |n, &b| (n << 8) | i64::from(b));
        let real = |bytes: &[u8]| {
            let bits = integer(bytes);
            match if kind == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) } {
                number if number.is_nan() => f64::NAN.abs(),
                0.0 if self == Self::Spark => 0.0,
                number => number,
            }
        };
        match kind {
            1..=3 => integer(stored).cmp(&integer(given)),
            4 | 5 => real(stored).total_cmp(&real(given)),
            _ => stored.cmp(given),
        }
    }
}

/// Few enough that equal ones meet, with each type's edges. No integer has the bytes of a floating -0 or NaN.
fn values(field: usize) -> Vec<Vec<u8>> {
    let reals = [0.0, -0.0, 1.5, -1.5, 2.0, -2.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    match TYPES[field] {
        1 => [i16::MIN, -256, -1, 0, 1, 255, 256, i16::MAX].map(|n| n.to_be_bytes().into()).into(),
        2 => [i32::MIN + 1, -256, -1, 0, 1, 256, i32::MAX].map(|n| n.to_be_bytes().into()).into(),
        3 => [i64::MIN + 1, -1 << 32, -1, 0, 1, 1 << 32, i64::MAX].map(|n| n.to_be_bytes().into()).into(),
        4 => reals.map(|n| (n as f32).to_be_bytes().into()).into(),
        5 => reals.map(|n| n.to_be_bytes().into()).into(),
        _ => ["", "a", "a\0", "ab", "b", "é"].map(Vec::from).into(),
    }
}

fn rows() -> impl Strategy<Value = Row> {
    let stored = |field| {
        let mut values: Vec<_> = values(field).into_iter().map(Some).collect();
        match FIELDS[field] {
            "k" => {}
            // The smallest numbers, and the first and last NaN of each sign.
            "float" => values.extend(
                [1_u32, 0x7f80_0001, 0x7fff_ffff, 0x8000_0001, 0xff80_0001, !0].map(|n| Some(n.to_be_bytes().into())),
            ),
            "double" => values.extend([None, Some((-f64::NAN).to_be_bytes().into())]),
            _ => values.push(None),
        }
        select(values)
    };
    (0..FIELDS.len()).map(stored).collect::<Vec<_>>()
}

fn clauses() -> impl Strategy<Value = Clause> {
    const COMMANDS: &[&str] = &["==", "!=", "<", "<=", ">", ">=", "startsWith", "isNull", "isNotNull", "Pass"];
    let test = (0..FIELDS.len(), select(COMMANDS)).prop_flat_map(|(field, command)| {
        select(values(field)).prop_map(move |operand| Clause::Test { field, command, operand })
    });
    test.prop_recursive(5, 12, 2, |side| {
        (side.clone(), select(&["AND", "OR"][..]), side)
            .prop_map(|(left, gate, right)| Clause::Join(left.into(), gate, right.into()))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_test_passes_what_the_connector_or_spark_accepts(clause in clauses(), rows in prop::collection::vec(rows(), 20)) {
        let mut operands = Vec::new();
        let filter = translated(&clause.spelled(&mut operands), &operands).unwrap();
        for row in rows {
            prop_assert_eq!(passes(&filter, &row), clause.holds(&row, &[Judge::Connector, Judge::Spark]), "{:?}", row);
        }
    }

    #[test]
    fn any_words_are_translated_or_refused(
        words in prop::collection::vec(select(&["(", ")", "AND", "int", "<", "==", "isNull", "0", "1", ""][..]), 0..9),
        operand in prop::collection::vec(0..10_u8, 0..6),
    ) {
        if let Err(refusal) = translated(&words.join(" "), &[operand]) {
            prop_assert!(refusal.text.contains("the Spark filter is garbled"), "{:?}", refusal);
        }
    }
}

#[test]
fn every_short_is_ordered_as_a_number() {
    for given in [i16::MIN, -1, 0, i16::MAX] {
        let operands = [[&[1][..], &given.to_be_bytes()].concat()];
        let [less, greater] = ["short < 0", "short > 0"].map(|clause| translated(clause, &operands).unwrap());
        for stored in i16::MIN..=i16::MAX {
            let row = row_with("short", Some(&stored.to_be_bytes()));
            assert_eq!((passes(&less, &row), passes(&greater, &row)), (stored < given, stored > given));
        }
    }
}

#[test]
fn a_number_is_read_from_the_start_of_a_composite_key() {
    let filter = translated("k <= 0", &[vec![2, 0, 0, 0, 7]]).unwrap();
    assert!(passes(&filter, &row_with("k", Some(b"\0\0\0\x07rest"))));
    assert!(!passes(&filter, &row_with("k", Some(b"\0\0\0\x08rest"))));
}

#[test]
fn what_only_spark_can_judge_is_passed() {
    let date = translated("long > 0", &[b"\x092020-01-01".into()]).unwrap();
    assert!(passes(&date, &row_with("long", Some(&1_700_000_000_000_i64.to_be_bytes()))));
    assert!(!passes(&date, &row_with("long", None)));
    let unlisted = translated("( other isNotNull AND text isNotNull )", &[]).unwrap();
    assert!(passes(&unlisted, &row_with("text", Some(b"a"))));
    assert!(!passes(&unlisted, &row_with("text", None)));
}

/// `text COMMAND 0`, `text COMMAND 1` and so on, whose operands are their indexes.
fn chain(terms: usize, command: &str, gate: impl Fn(usize) -> &'static str, nests_left: bool) -> Filter {
    let expression = if nests_left {
        let rest: String = (1..terms).map(|term| format!(" {} text {command} {term} )", gate(term))).collect();
        format!("{}text {command} 0{rest}", "( ".repeat(terms - 1))
    } else {
        let rest: String = (1..terms).rev().map(|term| format!("( text {command} {term} {} ", gate(term))).collect();
        format!("{rest}text {command} 0{}", " )".repeat(terms - 1))
    };
    translated(&expression, &(0..terms).map(|term| term.to_string().into()).collect::<Vec<_>>()).unwrap()
}

fn passes_text(filter: &Filter, text: usize) -> bool {
    passes(filter, &row_with("text", Some(text.to_string().as_bytes())))
}

#[test]
fn a_long_chain_becomes_one_list() {
    let terms = limits::FILTER_NODES - 1;
    for nests_left in [true, false] {
        let filter = chain(terms, "==", |_| "OR", nests_left);
        assert_eq!(parts_and_depth(&filter), (limits::FILTER_NODES, 2));
        assert_eq!([0, terms - 1, terms].map(|text| passes_text(&filter, text)), [true, true, false]);
    }
}

#[test]
fn what_passes_the_limits_is_left_to_spark() {
    assert!(passes_text(&chain(30_000, "==", |_| "OR", true), 29_999));
    let and = chain(30_000, "!=", |_| "AND", true);
    assert_eq!([0, 30_000].map(|text| passes_text(&and, text)), [false, true]);

    for nests_left in [true, false] {
        let alternating = chain(1000, "!=", |term| ["OR", "AND"][term % 2], nests_left);
        assert_eq!([0, 999, 1000].map(|text| passes_text(&alternating, text)), [true, false, true]);
    }

    let large = vec![b'x'; 1 << 20];
    let repeated = format!("{}text == 0{}", "( ".repeat(99), " AND text == 0 )".repeat(99));
    let filter = translated(&repeated, std::slice::from_ref(&large)).unwrap();
    assert!(passes(&filter, &row_with("text", Some(&large))) && !passes_text(&filter, 0));
}

#[test]
fn refusals_name_their_cause() {
    let refusal = |expression: &str, operands: &[Vec<u8>]| translated(expression, operands).unwrap_err().text;
    for (text, cause) in [
        (refusal("( int isNull XOR int isNull )", &[]), "'XOR' stands in place of AND or OR"),
        (refusal("int like 0", &[]), "'like' stands in place of a command"),
        (refusal("int == 1", &[vec![]]), "'1' stands in place of an operand's index"),
        (refusal("int isNull )", &[]), "')' stands in place of the end"),
        (refusal("( int isNull OR", &[]), "ends early"),
        (refusal("int < 0", &[vec![2, 0]]), "a number of 4 bytes has 1"),
        (refusal(&"( ".repeat(1_000_000), &[]), "brackets, operands and fields"),
        (refusal("int isNull", &vec![vec![]; ITEMS]), "brackets, operands and fields"),
        (translate(object("int isNull", &[], "com.example.Own")).unwrap_err().text, "encoder com.example.Own"),
    ] {
        assert!(text.contains(cause), "{text}");
    }
}
