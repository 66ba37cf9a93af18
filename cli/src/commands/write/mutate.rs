//! `mutate`, and the words in which its edits are typed.

use super::{ConditionFlags, RowTarget, delete, edit, integer, total};
use crate::context::Context;
use anyhow::Result;
use bytes::Bytes;
use clap::Args;
use rangebase_proto::Edit;
use rangebase_proto::edit::Kind;
use rangebase_tools::notation::Notation;
use rangebase_tools::values::{self, Columns, usage};
use serde_json::json;

#[derive(Args)]
pub struct Mutate {
    #[command(flatten)]
    target: RowTarget,
    /// In order, any of: put COLUMN VALUE, increment COLUMN AMOUNT, append COLUMN VALUE, delete COLUMN, delete-row.
    /// `ttl DURATION` is for the one cell before it. Edits after `else` are made if the conditions do not hold
    #[arg(value_name = "EDIT", required = true, allow_negative_numbers = true)]
    words: Vec<String>,
    #[command(flatten)]
    only_if: ConditionFlags,
}

impl Mutate {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (edits, otherwise) = parse_edits(&self.words)?;
        let answered = [&edits, &otherwise].map(|edits| {
            edits
                .iter()
                .map(Edit::kind)
                .filter(|kind| matches!(kind, Kind::Increment | Kind::Append))
                .collect::<Vec<_>>()
        });
        let result = self.target.apply_either(context, edits, otherwise, self.only_if).await?;
        let (mut results, escaped) = (Vec::new(), Notation::Escaped);
        for (&kind, cell) in answered[usize::from(result.condition_failed)].iter().zip(&result.cells) {
            let value = if kind == Kind::Increment { json!(total(cell)?) } else { json!(escaped.text(&cell.value)) };
            results.push((escaped.column(cell), value));
        }
        context.format.list(
            &results,
            ["COLUMN", "VALUE"],
            |(column, value)| [column.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)],
            |(column, value)| json!({ "column": column, "value": value }),
        )
    }
}

/// The edits before `else`, and those after it.
fn parse_edits(words: &[String]) -> Result<(Vec<Edit>, Vec<Edit>)> {
    let mut words = words.iter().map(String::as_str);
    let (mut edits, mut before_else) = (Vec::<Edit>::new(), None);
    while let Some(verb) = words.next() {
        let mut next = |what: &str| words.next().ok_or_else(|| usage(format!("'{verb}' lacks its {what}")));
        match verb {
            "put" | "append" => {
                let column = values::column(next("column")?).map_err(usage)?;
                let value = values::bytes(next("value")?).map_err(usage)?;
                edits.push(edit(if verb == "put" { Kind::Put } else { Kind::Append }, column, value));
            }
            "increment" => {
                let column = values::column(next("column")?).map_err(usage)?;
                edits.push(Edit { amount: integer(next("amount")?)?, ..edit(Kind::Increment, column, Bytes::new()) });
            }
            "delete" => edits.push(delete(values::columns(next("column")?).map_err(usage)?, false, None)),
            "delete-row" => edits.push(delete(Columns { family: Bytes::new(), qualifier: None }, false, None)),
            "ttl" => {
                let writes = |last: &&mut Edit| matches!(last.kind(), Kind::Put | Kind::Increment | Kind::Append);
                let last = edits.last_mut().filter(writes).filter(|last| last.ttl_ms.is_none());
                let last =
                    last.ok_or_else(|| usage("'ttl' stands once, right after a put, an increment or an append"))?;
                last.ttl_ms = Some(values::ttl_ms(next("duration")?).map_err(usage)?);
            }
            "else" if before_else.is_none() => before_else = Some(std::mem::take(&mut edits)),
            "else" => return Err(usage("'else' may stand only once")),
            _ => {
                return Err(usage(format!(
                    "'{verb}' is not an edit: write put, increment, append, delete or delete-row"
                )));
            }
        }
    }
    match before_else {
        Some(_) if edits.is_empty() => Err(usage("'else' lacks its edits")),
        Some(first) => Ok((first, edits)),
        None => Ok((edits, Vec::new())),
    }
}
