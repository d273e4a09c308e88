//! Checks the names in an expression, and finds what it reads.

use ::cel::IdedExpr;
use ::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SourceInfo, operators};

use super::{CompileError, ENVIRONMENT, namespaced_function};

/// Of the tree once its macros are expanded, which the parser's own limit does not bound.
const MAX_DEPTH: usize = 100;

/// A variable and the constant fields or keys that follow it, as in `node.metadata.labels['zone']`.
///
/// A computed index or a macro ends the path, which then stands for the whole map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// The variable.
    pub variable: String,
    /// The fields and keys, which may have been only tested for.
    pub steps: Vec<String>,
    /// Where the variable is written, from 1.
    pub line: usize,
    /// Likewise.
    pub column: usize,
}

impl Path {
    /// An error at this path's place.
    pub fn error(&self, message: impl Into<String>) -> CompileError {
        CompileError { line: self.line, column: self.column, message: message.into() }
    }
}

/// Returns the paths, and the depth of the tree.
pub(super) fn analyse(
    expression: &IdedExpr,
    places: &SourceInfo,
    source: &str,
    variables: &[&str],
) -> Result<(Vec<Path>, usize), CompileError> {
    let mut walk = Walk { places, source, variables, locals: Vec::new(), paths: Vec::new(), depth: 0, deepest: 0 };
    walk.visit(expression)?;
    Ok((walk.paths, walk.deepest))
}

struct Walk<'a> {
    places: &'a SourceInfo,
    source: &'a str,
    variables: &'a [&'a str],
    locals: Vec<&'a str>,
    paths: Vec<Path>,
    depth: usize,
    deepest: usize,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, node: &'a IdedExpr) -> Result<(), CompileError> {
        self.follow(node, Vec::new())
    }

    /// `steps` are those that are applied to `node`, outermost first.
    fn follow(&mut self, node: &'a IdedExpr, steps: Vec<String>) -> Result<(), CompileError> {
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        if self.depth > MAX_DEPTH {
            return Err(self.error(node, "the expression is nested too deeply".into()));
        }
        self.descend(node, steps)?;
        self.depth -= 1;
        Ok(())
    }

    fn descend(&mut self, node: &'a IdedExpr, mut steps: Vec<String>) -> Result<(), CompileError> {
        match &node.expr {
            Expr::Ident(name) => self.name(node, name, steps),
            Expr::Select(select) => {
                // What follows `has(…)` applies to a boolean.
                steps.retain(|_| !select.test);
                steps.push(select.field.clone());
                self.follow(&select.operand, steps)
            }
            Expr::Call(call) => match (call.func_name.as_str(), &call.args[..]) {
                (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key])
                    if let Some(key) = constant(key) =>
                {
                    steps.push(key);
                    self.follow(operand, steps)
                }
                (operators::IN, [key, operand]) if let Some(key) = constant(key) => self.follow(operand, vec![key]),
                _ => self.call(node, call),
            },
            Expr::Comprehension(fold) => {
                self.visit(&fold.iter_range)?;
                self.visit(&fold.accu_init)?;
                let outer = self.locals.len();
                self.locals.push(&fold.accu_var);
                self.visit(&fold.result)?;
                self.locals.push(&fold.iter_var);
                self.locals.extend(fold.iter_var2.as_deref());
                self.visit(&fold.loop_cond)?;
                self.visit(&fold.loop_step)?;
                self.locals.truncate(outer);
                Ok(())
            }
            Expr::List(list) => list.elements.iter().try_for_each(|element| self.visit(element)),
            Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => self.visit(&entry.key).and_then(|()| self.visit(&entry.value)),
                EntryExpr::StructField(_) => Err(self.error(node, "a map cannot have fields".into())),
            }),
            Expr::Literal(_) => Ok(()),
            Expr::Struct(message) => Err(self.error(node, format!("unknown type `{}`", message.type_name))),
            Expr::Unspecified => Err(self.error(node, "the expression is incomplete".into())),
        }
    }

    fn name(&mut self, node: &IdedExpr, name: &str, mut steps: Vec<String>) -> Result<(), CompileError> {
        if self.locals.contains(&name) {
            return Ok(());
        }
        steps.reverse();
        // A leading dot reaches past any local of the same name.
        let name = name.trim_start_matches('.');
        if self.variables.contains(&name) {
            let (line, column) = self.place(node);
            self.paths.push(Path { variable: name.into(), steps, line, column });
            return Ok(());
        }
        steps.insert(0, name.into());
        match ENVIRONMENT.types().find_type(&steps.join(".")) {
            Some(_) => Ok(()),
            None => Err(self.error(node, format!("unknown variable `{name}`: use {}", self.variables.join(" or ")))),
        }
    }

    fn call(&mut self, node: &IdedExpr, call: &'a CallExpr) -> Result<(), CompileError> {
        if namespaced_function(call).is_none() {
            let name = &call.func_name;
            let is_operator = name.contains(|letter: char| !letter.is_alphanumeric() && !"_.".contains(letter));
            if !is_operator && ENVIRONMENT.function(name).is_none() {
                return Err(self.error(node, format!("unknown function `{name}`")));
            }
            call.target.iter().try_for_each(|target| self.visit(target))?;
        }
        call.args.iter().try_for_each(|argument| self.visit(argument))
    }

    fn place(&self, node: &IdedExpr) -> (usize, usize) {
        let offset = self.places.offset_for(node.id).map_or(0, |(start, _)| start as usize);
        let before = &self.source[..self.source.floor_char_boundary(offset)];
        (1 + before.matches('\n').count(), 1 + before.chars().rev().take_while(|letter| *letter != '\n').count())
    }

    fn error(&self, node: &IdedExpr, message: String) -> CompileError {
        let (line, column) = self.place(node);
        CompileError { line, column, message }
    }
}

fn constant(node: &IdedExpr) -> Option<String> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner().to_owned()),
        _ => None,
    }
}
