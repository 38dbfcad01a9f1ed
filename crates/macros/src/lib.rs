//! The attribute that ties RDDs and jobs to the lines of a Rust program.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

/// Makes each public method of an `impl` the call site of the RDDs and jobs that it makes.
///
/// The argument is the `Driver`, in terms of `self`.
#[proc_macro_attribute]
pub fn call_sites(driver: TokenStream, item: TokenStream) -> TokenStream {
    let mark = |token| match token {
        TokenTree::Group(items) if items.delimiter() == Delimiter::Brace => with(&items, methods(&driver, &items)),
        token => token,
    };
    item.into_iter().map(mark).collect()
}

fn methods(driver: &TokenStream, items: &Group) -> TokenStream {
    let (tokens, mut marked, mut method) = (Vec::from_iter(items.stream()), TokenStream::new(), None);
    for (index, token) in tokens.iter().enumerate() {
        if let Some(name) = public_method(&tokens[index..]) {
            marked.extend(code("#[track_caller]"));
            method = Some(name);
        }
        if let TokenTree::Group(body) = token
            && let Some(name) = method.take_if(|_| body.delimiter() == Delimiter::Brace)
        {
            let enter = code(&format!(".enter({name:?}, std::panic::Location::caller());"));
            marked.extend([with(
                body,
                [code("let _entered ="), driver.clone(), enter, body.stream()].into_iter().collect(),
            )]);
        } else {
            marked.extend([token.clone()]);
        }
    }
    marked
}

/// The name of the `pub fn` that starts here, if it takes `self`.
fn public_method(tokens: &[TokenTree]) -> Option<String> {
    let is = |token: &TokenTree, word| matches!(token, TokenTree::Ident(ident) if ident.to_string() == word);
    let [visibility, keyword, name, rest @ ..] = tokens else { return None };
    let groups = rest.iter().filter_map(|token| if let TokenTree::Group(group) = token { Some(group) } else { None });
    let mut parameters = groups.take_while(|group| group.delimiter() != Delimiter::Brace).flat_map(Group::stream);
    (is(visibility, "pub") && is(keyword, "fn") && parameters.any(|token| is(&token, "self"))).then(|| name.to_string())
}

fn with(group: &Group, content: TokenStream) -> TokenTree {
    let mut changed = Group::new(group.delimiter(), content);
    changed.set_span(group.span());
    changed.into()
}

fn code(text: &str) -> TokenStream {
    text.parse().unwrap_or_default()
}
