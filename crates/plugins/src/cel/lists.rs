//! The functions that Kubernetes adds to lists.

use std::cmp::Ordering;

use ::cel::common::types::{CelBool, CelInt, CelList, DYN_TYPE, LIST_TYPE};
use ::cel::common::value::{CowVal, Val};
use ::cel::{DeclarationError, Env, ExecutionError};

type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_member_overload("isSorted", "list.isSorted()", LIST_TYPE, vec![], is_sorted)?;
    env.add_member_overload("sum", "list.sum()", LIST_TYPE, vec![], sum)?;
    env.add_member_overload("min", "list.min()", LIST_TYPE, vec![], |it| extreme(&it, "min", Ordering::Less))?;
    env.add_member_overload("max", "list.max()", LIST_TYPE, vec![], |it| extreme(&it, "max", Ordering::Greater))?;
    env.add_member_overload("indexOf", "list.indexOf(dyn)", LIST_TYPE, vec![DYN_TYPE], |it| {
        Ok(index(elements(&it).iter().position(|element| element.equals(&*it[1]))))
    })?;
    env.add_member_overload("lastIndexOf", "list.lastIndexOf(dyn)", LIST_TYPE, vec![DYN_TYPE], |it| {
        Ok(index(elements(&it).iter().rposition(|element| element.equals(&*it[1]))))
    })
}

fn elements<'a, 'v>(arguments: &'a [CowVal<'_, 'v>]) -> &'a [Box<dyn Val + 'v>] {
    arguments[0].downcast_ref::<CelList>().map_or(&[], CelList::inner)
}

fn index<'b, 'v>(found: Option<usize>) -> CowVal<'b, 'v> {
    CowVal::owned(CelInt::from(found.map_or(-1, |at| at as i64)))
}

fn compare(function: &str, left: &dyn Val, right: &dyn Val) -> Result<Ordering, ExecutionError> {
    left.as_comparer()
        .ok_or_else(|| ExecutionError::function_error(function, "the elements have no order"))?
        .compare(right)
}

fn is_sorted<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let mut sorted = true;
    for pair in elements(&arguments).windows(2) {
        sorted &= compare("isSorted", &*pair[0], &*pair[1])?.is_le();
    }
    Ok(CowVal::owned(CelBool::from(sorted)))
}

fn extreme<'b, 'v>(arguments: &[CowVal<'b, 'v>], function: &str, wanted: Ordering) -> Outcome<'b, 'v> {
    let empty = || ExecutionError::function_error(function, "the list is empty");
    let (mut best, rest) = elements(arguments).split_first().ok_or_else(empty)?;
    for element in rest {
        if compare(function, &**element, &**best)? == wanted {
            best = element;
        }
    }
    Ok(CowVal::Owned(best.clone()))
}

fn sum<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let Some((first, rest)) = elements(&arguments).split_first() else { return Ok(CowVal::owned(CelInt::from(0))) };
    let mut total = first.clone();
    for element in rest {
        let adder = total.as_adder().filter(|_| total.as_sizer().is_none());
        let adder = adder.ok_or_else(|| ExecutionError::function_error("sum", "the elements are not numbers"))?;
        total = adder.add(&**element)?.into_owned();
    }
    Ok(CowVal::Owned(total))
}
