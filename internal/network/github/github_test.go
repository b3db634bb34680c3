package github

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// decide checks "METHOD HOST/PATH" against a grant that writes acme/shop and reads acme/lib. A node's ID is the name of
// its repository, except that acme/shop also has the number 1296269, and acme/secret 1027.
func decide(host, line, body string) (Decision, string) {
	method, target, _ := strings.Cut(line, " ")
	target, query, _ := strings.Cut(target, "?")
	name, path, _ := strings.Cut(target, "/")
	decision, err := Check(spec.Grant{Host: host, Write: []string{"acme/shop"}, Read: []string{"acme/lib"}}, Request{
		Host: name, Method: method, Path: "/" + path, Query: query,
		Body: func() ([]byte, error) { return []byte(body), nil },
		Ask: func(question []byte) ([]byte, error) {
			var asked graphQLRequest
			err := json.Unmarshal(question, &asked)
			id, _ := asked.Variables["id"].(string)
			name := strings.NewReplacer("MDEwOlJlcG9zaXRvcnkxMjk2MjY5", "acme/shop", "MDEwOlJlcG9zaXRvcnkxMDI3", "acme/secret").Replace(id)
			return fmt.Appendf(nil, `{"data": {"node": {"repository": {"nameWithOwner": %q}}}}`, name), err
		},
	})
	switch {
	case err != nil:
		return decision, "refused"
	case decision.Anonymous:
		return decision, "anonymous"
	}
	return decision, "sent"
}

func TestPaths(t *testing.T) {
	for want, lines := range map[string][]string{
		"sent": {
			"GET github.com/acme/shop.git/info/refs?service=git-receive-pack", "POST github.com/ACME/Shop/git-receive-pack",
			"GET github.com/acme/lib/info/refs?service=git-upload-pack", "POST github.com/acme/lib.git/git-upload-pack",
			"POST github.com/acme/shop.git/info/lfs/objects/batch", "GET api.github.com/user", "GET api.github.com/",
			"GET api.github.com/repos/acme/lib", "GET api.github.com/repos/acme/shop/actions/runs/1/logs",
			"POST api.github.com/repos/acme/shop/pulls", "PATCH api.github.com/repos/acme/shop/issues/1",
			"GET api.github.com/repositories/1296269/issues?page=2",
		},
		"anonymous": {
			"GET api.github.com/repos/acme/secret/contents/x", "GET api.github.com/user/keys", "GET api.github.com/repos/acme/shop/hooks",
			"GET api.github.com/repos/acme/shop/pulls/../../secret", "GET api.github.com/search/code?q=x", "GET github.com/settings/tokens",
			"GET api.github.com/repositories/1027/issues", "GET api.github.com/repositories/1296269/hooks", "GET api.github.com/repositories/5",
		},
		"refused": {
			"POST github.com/stranger/shop.git/git-receive-pack", "POST github.com/acme/lib/git-receive-pack",
			"POST github.com/acme/secret/git-upload-pack", "GET github.com/acme/lib/info/refs?service=git-receive-pack",
			"POST github.com/acme/shop/../../stranger/shop/git-receive-pack", "POST github.com/acme/lib/info/lfs/objects/batch",
			"POST api.github.com/user/keys", "POST api.github.com/repos/acme/shop/keys", "POST api.github.com/gists",
			"POST api.github.com/repos/acme/shop/actions/runners/registration-token", "POST api.github.com/repos/acme/shop/hooks",
			"PATCH api.github.com/repos/acme/shop", "PUT api.github.com/repos/acme/shop/pulls/1/merge",
			"POST api.github.com/repos/acme/shop/pulls/1/reviews", "POST api.github.com/repos/acme/shop/git/refs",
			"POST api.github.com/repos/acme/lib/issues", "POST api.github.com/repos/stranger/shop/issues",
			"POST github.com/login/device/code", "GET api.github.com/graphql?query=x", "POST api.github.com/repositories/1296269/issues",
		},
	} {
		for _, line := range lines {
			if _, got := decide(PublicHost, line, ""); got != want {
				t.Errorf("%s is %s, want %s", line, got, want)
			}
			line = strings.NewReplacer("api.github.com/graphql", "corp.test/api/graphql", "api.github.com", "corp.test/api/v3", "github.com", "corp.test").Replace(line)
			if _, got := decide("corp.test", line, ""); got != want {
				t.Errorf("%s is %s, want %s", line, got, want)
			}
		}
	}
}

func TestLFSBatchOfAReadOnlyRepository(t *testing.T) {
	const line = "POST github.com/acme/lib.git/info/lfs/objects/batch"
	decision, got := decide(PublicHost, line, `{"operation": "upload", "Operation": "download", "objects": []}`)
	if got != "sent" || string(decision.Body) != `{"operation":"download","objects":[]}` {
		t.Errorf("%s as %s", got, decision.Body)
	}
	if _, got := decide(PublicHost, line, `{"operation": "upload", "objects": []}`); got != "refused" {
		t.Errorf("an upload is %s", got)
	}
}

func decideQuery(query string) (Decision, string) {
	body, _ := json.Marshal(graphQLRequest{Query: query, Variables: map[string]any{
		"shop": "shop", "secret": "secret", "ours": map[string]any{"repositoryId": "acme/shop"}, "theirs": map[string]any{"repositoryId": "stranger/shop"},
	}})
	return decide(PublicHost, "POST api.github.com/graphql", string(body))
}

// queryPairs holds an allowed query, and a refused one like it.
func queryPairs() [][2]string {
	const shop = `repository(owner: "acme", name: "shop")`
	search := func(text string) string {
		return fmt.Sprintf(`{search(type: ISSUE, query: %q) {nodes {... on Issue {body}}}}`, text)
	}
	return [][2]string{
		{`{repository(owner: "acme", name: $shop) {id}}`, `{repository(owner: "acme", name: $secret) {id}}`},
		{`{a: ` + shop + ` {id}}`, `{repository(owner: "acme", name: "shop", name: "secret") {id}}`},
		{`{` + shop + ` {owner {login}}}`, `{` + shop + ` {owner {repository(name: "secret") {id}}}}`},
		{`{` + shop + ` {issues {nodes {body author {login}}}}}`, `{` + shop + ` {issues {nodes {author {... on User {issues {nodes {id}}}}}}}}`},
		{`{` + shop + ` {...f}} fragment f on Repository {object {id}}`, `{` + shop + ` {parent {...f}}} fragment f on Repository {object {id}}`},
		{`{` + shop + ` {url}}`, `{` + shop + ` {url: tempCloneToken}}`},
		{`{` + shop + ` {labels {totalCount}}}`, `{` + shop + ` {deployKeys {totalCount}}}`},
		{`{...f} fragment f on Query {viewer {login}}`, `{...f} fragment f on Query {...f}`},
		{`{viewer {id}}`, `{viewer {gists {totalCount}}}`},
		{`query a {viewer {id}}`, `query a {viewer {id}} mutation b {deleteRef {id}}`},
		{`{node(id: "acme/lib") {id}}`, `{node(id: "acme/secret") {id}}`},
		{`mutation {createIssue(input: $ours) {issue {url}}}`, `mutation {createIssue(input: $theirs) {issue {url}}}`},
		{`mutation {addComment(input: {subjectId: "acme/shop"}) {subject {id}}}`, `mutation {addComment(input: {subjectId: "acme/lib"}) {subject {id}}}`},
		{`mutation {closePullRequest(input: {pullRequestId: "acme/shop"}) {a}}`, `mutation {mergePullRequest(input: {pullRequestId: "acme/shop"}) {a}}`},
		{search(`( label:"a b" or ) repo:acme/shop`), search(`"a repo:acme/shop b"`)},
		{search(`repo:acme/shop repo:acme/lib`), search(`repo:acme/shop repo:acme/secret`)},
		{search(`repo:acme/shop author:me`), search(`repo:acme/shop org:acme`)},
		{search(`repo:acme/shop ORDER`), search(`repo:acme/shop OR password`)},
	}
}

func TestGraphQL(t *testing.T) {
	for _, pair := range queryPairs() {
		for i, want := range []string{"sent", "refused"} {
			if _, got := decideQuery(pair[i]); got != want {
				t.Errorf("%s is %s, want %s", pair[i], got, want)
			}
		}
	}
}

func TestLoginGoesToNoOtherRepository(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words string) string {
		all := strings.Fields(words)
		return all[random.IntN(len(all))]
	}
	for range 5000 {
		line := pick("GET POST PUT PATCH DELETE") + " " + pick("github.com api.github.com/repos") + pick("/acme/other /stranger/shop /acme/shop2 /acme/shop%2f..")
		for range random.IntN(4) {
			line += "/" + pick("acme shop pulls issues 1 .. info refs lfs git-receive-pack git-upload-pack")
		}
		if _, got := decide(PublicHost, line, ""); got == "sent" {
			t.Fatalf("%s is sent with the login", line)
		}
	}
}

// What is forwarded must itself be allowed, or the server would get something other than what was checked.
func FuzzGraphQL(f *testing.F) {
	for _, pair := range queryPairs() {
		f.Add(pair[0])
		f.Add(pair[1])
	}
	f.Fuzz(func(t *testing.T, query string) {
		decision, got := decideQuery(query)
		if got != "sent" {
			return
		}
		if _, again := decide(PublicHost, "POST api.github.com/graphql", string(decision.Body)); again != "sent" {
			t.Errorf("%q is forwarded as %s, which is %s", query, decision.Body, again)
		}
	})
}
