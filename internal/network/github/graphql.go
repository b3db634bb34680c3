package github

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/formatter"
	"github.com/vektah/gqlparser/v2/parser"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

const (
	// maxTokens limits the size of a GraphQL document. maxSelections limits its fields, with every fragment expanded.
	maxTokens     = 5000
	maxSelections = 5000
	// maxLookups limits the IDs in one request, each of which costs a request to GitHub.
	maxLookups = 10

	// repositoryOfNode asks which repository an ID belongs to. IDs are opaque, so only GitHub can tell.
	repositoryOfNode = `query RepositoryOfNode($id: ID!) { node(id: $id) { ... on Repository { nameWithOwner }` +
		` ... on RepositoryNode { repository { nameWithOwner } } ... on PullRequestReviewThread { repository { nameWithOwner } } } }`
)

var errUnreadable = errors.New("the GraphQL request is not one operation of a size and form that paddock can check")

// A graphQLRequest is the JSON body of a request. Variables can hold any JSON value.
type graphQLRequest struct {
	Query     string         `json:"query"`
	Variables map[string]any `json:"variables,omitempty"`
}

// checkGraphQL decides on a request to the GraphQL API.
func checkGraphQL(grant spec.Grant, r Request) (Decision, error) {
	if r.Method != http.MethodPost || r.Query != "" {
		return Decision{}, errUnreadable
	}
	body, err := r.Body()
	if err != nil {
		return Decision{}, err
	}
	var request graphQLRequest
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if decoder.Decode(&request) != nil {
		return Decision{}, errUnreadable
	}
	document, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: request.Query}, maxTokens)
	if err != nil || len(document.Operations) != 1 || hasDuplicate(document.Fragments, func(f *ast.FragmentDefinition) string { return f.Name }) {
		return Decision{}, errUnreadable
	}
	w := walker{grant: grant, ask: r.Ask, document: document, variables: request.Variables}
	if err := w.walk(atRoot, document.Operations[0].SelectionSet); err != nil {
		return Decision{}, err
	}
	var query strings.Builder
	formatter.NewFormatter(&query, formatter.WithIndent("")).FormatQueryDocument(document)
	request.Query = query.String()
	body, err = json.Marshal(request)
	return Decision{Body: body, ContentType: "application/json"}, err
}

// hasDuplicate reports whether two items have the same name. A server might use the one that was not checked.
func hasDuplicate[T any](items []T, name func(T) string) bool {
	seen := map[string]bool{}
	for _, item := range items {
		seen[name(item)] = true
	}
	return len(seen) != len(items)
}

// A walker checks every field of one operation.
type walker struct {
	grant     spec.Grant
	ask       func(body []byte) ([]byte, error)
	document  *ast.QueryDocument
	variables map[string]any

	selections, lookups int
}

// walk checks the selections at a place, and all that is below them.
func (w *walker) walk(at place, selections ast.SelectionSet) error {
	for _, selection := range selections {
		// This also ends a cycle of fragments.
		w.selections++
		if w.selections > maxSelections {
			return errUnreadable
		}
		err := errUnreadable
		switch s := selection.(type) {
		case *ast.Field:
			err = w.walkField(at, s)
		case *ast.InlineFragment:
			err = w.walk(at, s.SelectionSet)
		case *ast.FragmentSpread:
			if fragment := w.document.Fragments.ForName(s.Name); fragment != nil {
				err = w.walk(at, fragment.SelectionSet)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) walkField(at place, field *ast.Field) error {
	if at == atRoot {
		next, err := w.checkRoot(field)
		if err != nil {
			return err
		}
		return w.walk(next, field.SelectionSet)
	}
	next, allowed := follow(at, field)
	if !allowed {
		return errNotAllowed("the field " + field.Name + " there")
	}
	return w.walk(next, field.SelectionSet)
}

// checkRoot checks a field at the top of the operation, and returns the place that it leads to.
func (w *walker) checkRoot(field *ast.Field) (place, error) {
	if hasDuplicate(field.Arguments, func(a *ast.Argument) string { return a.Name }) {
		return outside, errUnreadable
	}
	if w.document.Operations[0].Operation != ast.Query {
		target := mutationTarget(field.Name)
		if target == "" {
			return outside, errNotAllowed(field.Name)
		}
		return inRepository, w.checkNode(w.inputText(field, target), write)
	}
	switch field.Name {
	case "__type", "__schema", "__typename", "rateLimit":
		return inSchema, nil
	case "viewer":
		return outside, nil
	case "repository":
		return inRepository, checkAccess(w.grant, w.argumentText(field, "owner")+"/"+w.argumentText(field, "name"), read)
	case "node":
		return inRepository, w.checkNode(w.argumentText(field, "id"), read)
	case "search":
		return inRepository, w.checkSearch(field)
	}
	return outside, errNotAllowed("the query " + field.Name)
}

// checkSearch allows a search for issues and pull requests in granted repositories.
func (w *walker) checkSearch(field *ast.Field) error {
	repositories := searchedRepositories(w.argumentText(field, "query"))
	if len(repositories) == 0 || !strings.HasPrefix(w.argumentText(field, "type"), "ISSUE") {
		return errNotAllowed("a search, except for issues and pull requests with repo:OWNER/NAME")
	}
	for _, repository := range repositories {
		if err := checkAccess(w.grant, repository, read); err != nil {
			return err
		}
	}
	return nil
}

// checkNode asks GitHub for the repository that an ID belongs to, and checks the access to that.
func (w *walker) checkNode(id string, needed access) error {
	w.lookups++
	if id == "" || w.lookups > maxLookups {
		return errUnreadable
	}
	repository, err := repositoryOf(id, w.ask)
	if err != nil {
		return err
	}
	return checkAccess(w.grant, repository, needed)
}

// repositoryOf asks GitHub for the name of the repository that an ID belongs to. It is "" if there is none.
func repositoryOf(id string, ask func(body []byte) ([]byte, error)) (string, error) {
	question, err := json.Marshal(graphQLRequest{Query: repositoryOfNode, Variables: map[string]any{"id": id}})
	if err != nil {
		return "", err
	}
	body, err := ask(question)
	if err != nil {
		return "", err
	}
	var answer struct {
		Data struct {
			Node struct {
				NameWithOwner string
				Repository    struct{ NameWithOwner string }
			}
		}
	}
	if json.Unmarshal(body, &answer) != nil {
		return "", errors.New("GitHub did not say which repository the request is for")
	}
	node := answer.Data.Node
	return cmp.Or(node.NameWithOwner, node.Repository.NameWithOwner), nil
}

// text returns a value that is written in the query or given as a variable. It returns "" unless that is text.
func (w *walker) text(value *ast.Value) string {
	resolved, _ := value.Value(w.variables) // Only a number can fail, and that is no text.
	text, _ := resolved.(string)
	return text
}

// argumentText returns the text of a field's argument, or "".
func (w *walker) argumentText(field *ast.Field, name string) string {
	argument := field.Arguments.ForName(name)
	if argument == nil {
		return ""
	}
	return w.text(argument.Value)
}

// inputText returns the text of one field of a mutation's input, or "".
func (w *walker) inputText(mutation *ast.Field, name string) string {
	input := mutation.Arguments.ForName("input")
	if input == nil {
		return ""
	}
	if input.Value.Kind == ast.Variable {
		fields, _ := w.variables[input.Value.Raw].(map[string]any)
		text, _ := fields[name].(string)
		return text
	}
	fields := input.Value.Children
	i := slices.IndexFunc(fields, func(f *ast.ChildValue) bool { return f.Name == name })
	if i < 0 || hasDuplicate(fields, func(f *ast.ChildValue) string { return f.Name }) {
		return ""
	}
	return w.text(fields[i].Value)
}
