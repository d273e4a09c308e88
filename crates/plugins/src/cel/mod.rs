//! The Common Expression Language, with the functions that Kubernetes adds to it.
//!
//! A [`Program`] is bounded in size and nesting when it is compiled, and in cost each time it runs. It is not
//! type-checked: unknown variables and functions are refused at once, and wrong types are errors of a run.

mod analysis;
mod cost;
mod lists;
mod ordered;
#[cfg(test)]
mod tests;
mod text;
mod values;

use std::fmt;
use std::sync::{Arc, LazyLock};

use ::cel::common::value::CowVal;
use ::cel::context::VariableResolver;
use ::cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr, RuntimeOptions, extensions};

pub use analysis::Path;
pub use values::{Value, boolean, int, map, map_of_maps, quantity, text, version};

/// Kubernetes' own limit on a device selector.
const MAX_SOURCE_BYTES: usize = 10 * 1024;
const MAX_NESTING: u16 = 32;
/// The parser recurses through a dozen large frames for each level of nesting, more than a thread's stack holds.
const PARSER_STACK_BYTES: usize = 32 << 20;
/// What the interpreter may need for each level of an expression. Its frames are huge unless it is optimised.
const STACK_BYTES_PER_LEVEL: usize = if cfg!(debug_assertions) { 256 << 10 } else { 32 << 10 };
const MAX_RANGE: usize = 10_000;

static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(environment().expect("the declarations are fixed, and do not overlap")));

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(cost::LIMIT));
    env.add_library(extensions::Lists::default().with_max_range_size(MAX_RANGE))?;
    let libraries = [
        extensions::bindings,
        extensions::math,
        extensions::network,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
        cost::declare,
        lists::declare,
        ordered::declare,
        text::declare,
    ];
    libraries.into_iter().try_for_each(|library| env.add_extension(library))?;
    Ok(env)
}

/// Why an expression is refused. It displays as `line L, column C: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompileError {
    /// From 1.
    pub line: usize,
    /// From 1.
    pub column: usize,
    /// What is wrong there.
    pub message: String,
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, self.message)
    }
}

/// A compiled expression.
#[derive(Debug)]
pub struct Program {
    expression: IdedExpr,
    paths: Vec<Path>,
    depth: usize,
}

impl Program {
    /// Compiles `source`, which may use these `variables`.
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, CompileError> {
        let at = |(line, column): (isize, isize), message| CompileError {
            line: line.max(1).unsigned_abs(),
            column: column.max(1).unsigned_abs(),
            message,
        };
        if source.len() > MAX_SOURCE_BYTES {
            return Err(at((1, 1), format!("the expression is longer than {MAX_SOURCE_BYTES} bytes")));
        }
        let parse = || ENVIRONMENT.parser().max_recursion_depth(MAX_NESTING).parse_with_source_info(source);
        let (mut expression, places) = stacker::grow(PARSER_STACK_BYTES, parse).map_err(|errors| {
            errors.errors.into_iter().next().map_or(at((1, 1), "syntax error".into()), |it| at(it.pos, it.msg))
        })?;
        let (paths, depth) = analysis::analyse(&expression, &places, source, variables)?;
        cost::meter(&mut expression);
        Ok(Self { expression, paths, depth })
    }

    /// Each use of a variable. The result depends on nothing but what lies at and below these paths.
    pub fn paths(&self) -> &[Path] {
        &self.paths
    }

    /// Runs an expression that must give a boolean.
    pub fn holds(&self, variables: &[(&str, &Value)]) -> Result<bool, String> {
        match self.run(variables)? {
            ::cel::Value::Bool(holds) => Ok(holds),
            other => Err(format!("the result is of type {}, not bool", other.type_of())),
        }
    }

    /// Runs an expression that must give an integer.
    pub fn integer(&self, variables: &[(&str, &Value)]) -> Result<i64, String> {
        match self.run(variables)? {
            ::cel::Value::Int(number) => Ok(number),
            ::cel::Value::UInt(number) => Ok(number.try_into().unwrap_or(i64::MAX)),
            other => Err(format!("the result is of type {}, not int", other.type_of())),
        }
    }

    fn run(&self, variables: &[(&str, &Value)]) -> Result<::cel::Value, String> {
        let variables = Variables(variables);
        let mut context = Context::with_env(Arc::clone(&ENVIRONMENT));
        context.set_variable_resolver(&variables);
        let stack = self.depth * STACK_BYTES_PER_LEVEL;
        cost::within_limit(|| stacker::maybe_grow(stack, 2 * stack, || context.resolve(&self.expression)))
            .map_err(describe)
    }
}

/// Errors end up in pods' conditions and may quote values, so they are cut short.
fn describe(error: ExecutionError) -> String {
    const MAX_CHARACTERS: usize = 256;
    let text = match error {
        ExecutionError::NoSuchKey(key) => format!("no such key: {key}"),
        ExecutionError::FunctionError { function, message } => format!("{function}: {message}"),
        ExecutionError::IterationBudgetExceeded { limit } => format!("the cost limit of {limit} is exceeded"),
        other => other.to_string(),
    };
    text.chars().take(MAX_CHARACTERS).collect()
}

struct Variables<'a>(&'a [(&'a str, &'a Value)]);

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        self.0.iter().find(|(name, _)| *name == variable).map(|(_, value)| CowVal::Borrowed(&*value.0))
    }
}

/// The function, such as `sets.contains`, that a call names together with what looks like its receiver.
fn namespaced_function(call: &::cel::common::ast::CallExpr) -> Option<String> {
    let ::cel::common::ast::Expr::Ident(namespace) = &call.target.as_ref()?.expr else { return None };
    Some(format!("{namespace}.{}", call.func_name)).filter(|name| ENVIRONMENT.function(name).is_some())
}
