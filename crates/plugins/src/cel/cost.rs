//! Bounds the time and memory of a run.
//!
//! The interpreter counts only iterations, yet a few doublings of a string can fill any memory without one. So each
//! operand is wrapped in a call that charges for its size before the operation sees it.

use std::cell::Cell;

use ::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use ::cel::common::types::{CelBytes, CelInt, CelList, CelMap, CelOptional, CelString, DYN_TYPE, INT_TYPE};
use ::cel::common::value::{CowVal, Val};
use ::cel::{DeclarationError, Env, ExecutionError, IdedExpr};

use super::namespaced_function;

/// A unit is one value, or ten bytes of text.
pub(super) const LIMIT: u64 = 1_000_000;
const BYTES_PER_UNIT: usize = 10;
const EXCEEDED: ExecutionError = ExecutionError::IterationBudgetExceeded { limit: LIMIT };

/// No source text can spell this name.
const CHARGE: &str = "@charge";

/// How an operation's work grows with an operand.
const LINEAR: i64 = 0;
const QUADRATIC: i64 = 1;
const PATTERN: i64 = 2;

/// What compiling a regular expression costs, for each unit of its text.
const PATTERN_FACTOR: u64 = 500;

thread_local! {
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(CHARGE, CHARGE, vec![DYN_TYPE, INT_TYPE], charge)
}

pub(super) fn within_limit<T>(run: impl FnOnce() -> Result<T, ExecutionError>) -> Result<T, ExecutionError> {
    SPENT.set(0);
    let result = run();
    if SPENT.get() > LIMIT { Err(EXCEEDED) } else { result }
}

fn charge<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let size = size(&*arguments[0]);
    let cost = match arguments[1].downcast_ref::<CelInt>().map(|growth| *growth.inner()) {
        Some(QUADRATIC) => size.saturating_mul(size),
        Some(PATTERN) => size.saturating_mul(PATTERN_FACTOR),
        _ => size,
    };
    SPENT.set(SPENT.get().saturating_add(cost));
    if SPENT.get() > LIMIT { Err(EXCEEDED) } else { Ok(arguments.swap_remove(0)) }
}

fn size(value: &dyn Val) -> u64 {
    let inside = if let Some(text) = value.downcast_ref::<CelString>() {
        (text.len() / BYTES_PER_UNIT) as u64
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        (bytes.inner().len() / BYTES_PER_UNIT) as u64
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.iter().map(|element| size(&**element)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.iter().map(|(key, value)| size(key.inner()) + size(&**value)).sum()
    } else if let Some(maps) = value.downcast_ref::<super::values::MapOfMaps>() {
        size(&maps.0)
    } else {
        value.downcast_ref::<CelOptional>().and_then(|optional| optional.option()).map_or(0, size)
    };
    1 + inside
}

/// Adds the charges to an expression.
pub(super) fn meter(node: &mut IdedExpr) {
    match &mut node.expr {
        Expr::Call(call) => meter_call(call),
        Expr::Comprehension(fold) => {
            charge_for(&mut fold.iter_range, LINEAR);
            charge_for(&mut fold.accu_init, LINEAR);
            [&mut fold.loop_cond, &mut fold.loop_step, &mut fold.result].into_iter().for_each(meter);
        }
        Expr::List(list) => list.elements.iter_mut().for_each(|element| charge_for(element, LINEAR)),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    charge_for(&mut entry.key, LINEAR);
                    charge_for(&mut entry.value, LINEAR);
                }
            }
        }
        Expr::Select(select) => meter_container(&mut select.operand),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
}

fn meter_call(call: &mut CallExpr) {
    let namespaced = namespaced_function(call);
    let (growth, pattern) = match namespaced.as_deref().unwrap_or(&call.func_name) {
        operators::LOGICAL_AND | operators::LOGICAL_OR | operators::CONDITIONAL | operators::NOT_STRICTLY_FALSE => {
            return call.args.iter_mut().for_each(meter);
        }
        name if is_lookup(name) => return call.args.iter_mut().for_each(meter_container),
        "replace" | "join" | "distinct" | "sets.contains" | "sets.equivalent" | "sets.intersects" => (QUADRATIC, None),
        "matches" | "find" | "findAll" => (LINEAR, Some(usize::from(call.target.is_none()))),
        _ => (LINEAR, None),
    };
    call.target.iter_mut().filter(|_| namespaced.is_none()).for_each(|target| charge_for(target, growth));
    for (at, argument) in call.args.iter_mut().enumerate() {
        charge_for(argument, if Some(at) == pattern { PATTERN } else { growth });
    }
}

fn is_lookup(function: &str) -> bool {
    [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT].contains(&function)
}

/// Looking into a variable copies nothing, so only a computed container is charged for.
fn meter_container(node: &mut IdedExpr) {
    match &node.expr {
        Expr::Call(call) if !is_lookup(&call.func_name) => charge_for(node, LINEAR),
        _ => meter(node),
    }
}

fn charge_for(node: &mut IdedExpr, growth: i64) {
    meter(node);
    match &node.expr {
        // The interpreter extends a macro's result in place only while it can see these two.
        Expr::Ident(name) if name.starts_with('@') => {}
        Expr::List(_) if growth == LINEAR => {}
        _ => {
            let growth = IdedExpr { id: node.id, expr: Expr::Literal(LiteralValue::Int(growth.into())) };
            let args = vec![std::mem::take(node), growth];
            node.expr = Expr::Call(CallExpr { func_name: CHARGE.into(), target: None, args });
        }
    }
}
