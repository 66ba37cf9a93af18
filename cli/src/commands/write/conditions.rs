//! The conditions of the commands that change one row.

use super::integer;
use crate::context::Context;
use crate::output::{self, Format, visible};
use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use rangebase_proto::column_check::Test;
use rangebase_proto::comparison::{Comparator, Op};
use rangebase_proto::condition::Kind;
use rangebase_proto::number_check::Given;
use rangebase_proto::{
    Branch, Cell, ColumnCheck, Comparison, Condition, ConditionList, Edit, NumberCheck, WriteResult,
};
use rangebase_tools::notation::Notation;
use rangebase_tools::query;
use rangebase_tools::values::{self, Column, usage};
use serde_json::json;

const COMPARISON: [&str; 3] = ["COLUMN", "OP", "VALUE"];

#[derive(Args)]
#[command(next_help_heading = "Conditions, tested and acted on atomically; exits with 1 if they do not hold")]
pub struct ConditionFlags {
    /// Only if this column has no value
    #[arg(long, value_name = "COLUMN", value_parser = values::column)]
    if_absent: Vec<Column>,
    /// Only if this column has a value
    #[arg(long, value_name = "COLUMN", value_parser = values::column)]
    if_present: Vec<Column>,
    /// Only if the column's bytes compare so; OP is =, !=, <, <=, > or >=
    #[arg(long = "if", num_args = 3, value_names = COMPARISON, allow_negative_numbers = true)]
    if_compares: Vec<String>,
    /// Only if the counter compares so, as a number; a missing one is 0
    #[arg(long, num_args = 3, value_names = COMPARISON, allow_negative_numbers = true)]
    if_i64: Vec<String>,
    /// Only if the column holds a float of 8 bytes that compares so
    #[arg(long, num_args = 3, value_names = COMPARISON, allow_hyphen_values = true)]
    if_f64: Vec<String>,
    /// Only if a cell of the row passes this filter
    #[arg(long, value_name = "EXPR")]
    if_filter: Vec<String>,
    /// How many of the conditions must hold [default: all]
    #[arg(long = "match", value_name = "WHICH", ignore_case = true)]
    matching: Option<Matching>,
    /// Print the cells that the conditions saw
    #[arg(long)]
    seen: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Matching {
    All,
    Any,
    None,
}

impl ConditionFlags {
    /// One plain test keeps the form that every release takes.
    pub fn condition(&self, context: &Context, otherwise: Vec<Edit>) -> Result<Option<Box<Condition>>> {
        let of = |kind| Box::new(Condition { kind: Some(kind), time_range: None });
        let mut conditions: Vec<_> = self.tests(context)?.into_iter().map(|kind| *of(kind)).collect();
        let has_branch = self.seen || !otherwise.is_empty();
        let test = match (conditions.len(), self.matching) {
            (0, None) if !has_branch => return Ok(None),
            (0, _) => return Err(usage("--match, --seen and `else` need a condition, such as --if COLUMN = VALUE")),
            (_, Some(Matching::None)) => of(Kind::Not(of(Kind::Any(ConditionList { conditions })))),
            (1, _) => conditions.remove(0).into(),
            (_, Some(Matching::Any)) => of(Kind::Any(ConditionList { conditions })),
            (_, Some(Matching::All) | None) => of(Kind::All(ConditionList { conditions })),
        };
        if !has_branch {
            return Ok(Some(test));
        }
        Ok(Some(of(Kind::Branch(Branch { test: Some(test), otherwise, returns_seen: self.seen }.into()))))
    }

    fn tests(&self, context: &Context) -> Result<Vec<Kind>> {
        let check = |Column { family, qualifier }, test: Test, comparison| {
            Kind::Column(ColumnCheck { family, qualifier, test: test.into(), comparison })
        };
        let mut tests = Vec::new();
        tests.extend(self.if_absent.iter().map(|column| check(column.clone(), Test::Absent, None)));
        tests.extend(self.if_present.iter().map(|column| check(column.clone(), Test::Present, None)));
        for [column, op, value] in self.if_compares.as_chunks().0 {
            let comparator = Some(Comparator::Binary(values::bytes(value).map_err(usage)?));
            let comparison = Comparison { op: operator(op)?.into(), comparator };
            tests.push(check(values::column(column).map_err(usage)?, Test::Compare, Some(comparison)));
        }
        for [column, op, value] in self.if_i64.as_chunks().0 {
            tests.push(number(column, op, Given::Counter(integer(value)?))?);
        }
        for [column, op, value] in self.if_f64.as_chunks().0 {
            let given = value.parse().map_err(|_| usage(format!("'{value}' is not a number")))?;
            tests.push(number(column, op, Given::F64(given))?);
        }
        for expression in &self.if_filter {
            tests.push(Kind::Filter(query::filter(context, expression)?));
        }
        Ok(tests)
    }

    /// Tells what the conditions came to, and fails if nothing was changed.
    pub fn report(&self, context: &Context, result: &WriteResult, has_else: bool) -> Result<()> {
        let (applied, escaped) = (!result.condition_failed, Notation::Escaped);
        let object = |cell: &Cell| json!({ "column": escaped.column(cell), "timestamp": cell.timestamp, "value": escaped.text(&cell.value) });
        let line = |cell: &Cell| [escaped.column(cell), cell.timestamp.to_string(), visible(&cell.value)];
        let printed = match context.format {
            Format::Json if self.seen => {
                output::print(json!({ "applied": applied, "seen": result.seen.iter().map(object).collect::<Vec<_>>() }))
            }
            // The object lets a program tell this outcome from a failure, which has the same exit code.
            Format::Json if !applied || has_else => output::print(json!({ "applied": applied })),
            Format::Json => Ok(()),
            Format::Table => Format::Table.list(&result.seen, ["SEEN", "TIMESTAMP", "VALUE"], line, object),
        };
        match (applied, has_else) {
            (true, _) => {}
            (false, true) => output::note(format_args!(
                "note: the condition does not hold, so the edits after `else` were made{}",
                self.hint()
            )),
            (false, false) => bail!("the condition does not hold, so nothing was changed{}", self.hint()),
        }
        printed
    }

    fn hint(&self) -> &'static str {
        let is_number = |[_, _, value]: &[String; 3]| value.parse::<i64>().is_ok();
        let has_number = self.if_compares.as_chunks().0.iter().any(is_number);
        if has_number { " (--if compares bytes; --if-i64 compares a counter as a number)" } else { "" }
    }
}

fn number(column: &str, op: &str, given: Given) -> Result<Kind> {
    let Column { family, qualifier } = values::column(column).map_err(usage)?;
    Ok(Kind::Number(NumberCheck { family, qualifier, op: operator(op)?.into(), given: Some(given) }))
}

fn operator(typed: &str) -> Result<Op> {
    Ok(match typed {
        "=" | "==" => Op::Equal,
        "!=" => Op::NotEqual,
        "<" => Op::Less,
        "<=" => Op::LessOrEqual,
        ">" => Op::Greater,
        ">=" => Op::GreaterOrEqual,
        _ => return Err(usage(format!("'{typed}' is not an operator: write =, !=, <, <=, > or >="))),
    })
}
