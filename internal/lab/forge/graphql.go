package forge

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// graphQL answers the operations that `gh pr` sends to create, list and find, which it tells apart by their names.
// Every ID is a repository's name after "R_". Any other operation gets empty data.
func (f *Forge) graphQL(w http.ResponseWriter, r *http.Request) {
	var in struct {
		Query     string
		Variables struct {
			Owner, Name, Repo, ID string
			Input                 struct{ RepositoryID, Title, HeadRefName, BaseRefName string }
		}
	}
	if !strings.HasSuffix(r.Header.Get("Authorization"), " "+Token) || json.NewDecoder(r.Body).Decode(&in) != nil {
		refuse(w, http.StatusUnauthorized, "Bad credentials")
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls++
	v, data := in.Variables, "{}"
	switch {
	case strings.Contains(in.Query, "RepositoryOfNode"):
		data = fmt.Sprintf(`{"node": {"nameWithOwner": %q}}`, strings.TrimPrefix(v.ID, "R_"))
	case strings.Contains(in.Query, "RepositoryInfo"):
		data = fmt.Sprintf(`{"repository": {"id": "R_%[1]s/%[2]s", "name": %[2]q, "owner": {"login": %[1]q},
			"viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"}}}`, v.Owner, v.Name)
	case strings.Contains(in.Query, "createPullRequest"):
		repo := strings.TrimPrefix(v.Input.RepositoryID, "R_")
		p := &Pull{Number: len(f.pulls[repo]) + 1, State: "open", Title: v.Input.Title, Head: End{Ref: v.Input.HeadRefName}, Base: End{Ref: v.Input.BaseRefName}}
		f.pulls[repo] = append(f.pulls[repo], p)
		data = fmt.Sprintf(`{"createPullRequest": {"pullRequest": {"url": "https://github.com/%s/pull/%d"}}}`, repo, p.Number)
	case strings.Contains(in.Query, "PullRequestByNumber"):
		data = fmt.Sprintf(`{"repository": {"pullRequest": {"id": "R_%s/%s", "number": 1}}}`, v.Owner, v.Repo)
	case strings.Contains(in.Query, "PullRequestList"):
		var nodes []string
		for _, p := range f.pulls[v.Owner+"/"+v.Repo] {
			nodes = append(nodes, fmt.Sprintf(`{"number": %d, "title": %q}`, p.Number, p.Title))
		}
		data = `{"repository": {"pullRequests": {"nodes": [` + strings.Join(nodes, ",") + `]}}}`
	}
	reply(w, http.StatusOK, map[string]json.RawMessage{"data": json.RawMessage(data)})
}
