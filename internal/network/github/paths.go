package github

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// These patterns match paths of the REST API. A * stands for one segment.
const (
	// accountReads are whole paths that say who is logged in, and little else.
	accountReads = "/ /user /meta /rate_limit"
	// repositoryReads are the starts of paths below /repos/OWNER/NAME. They leave out keys, hooks, runners and variables.
	repositoryReads = "pulls issues labels milestones assignees comments commits compare contents readme git branches tags releases" +
		" tarball zipball languages license contributors statuses check-runs check-suites" +
		" actions/runs actions/jobs actions/workflows actions/artifacts"
	// repositoryPosts and repositoryPatches are whole paths below /repos/OWNER/NAME. None of them moves a branch, so
	// the push rules hold, and none approves a pull request in the user's name.
	repositoryPosts = "pulls pulls/*/comments pulls/*/comments/*/replies pulls/*/requested_reviewers" +
		" issues issues/*/comments issues/*/labels issues/*/assignees"
	repositoryPatches = "pulls/* pulls/comments/* issues/* issues/comments/*"
)

func isRead(r Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// anonymousRead decides on a request that the login does not cover. Many tools send the token with every request, and
// need only public data, so a read goes out without it.
func anonymousRead(r Request) (Decision, error) {
	if isRead(r) {
		return Decision{Anonymous: true}, nil
	}
	return Decision{}, errNotAllowed(r.Method + " " + r.Path)
}

// cutRepository splits OWNER/NAME/REST.
func cutRepository(path string) (repository, rest string) {
	owner, rest, _ := strings.Cut(path, "/")
	name, rest, _ := strings.Cut(rest, "/")
	return owner + "/" + name, rest
}

// matchesAny reports whether one of the patterns matches path, or with asPrefix its first segments.
func matchesAny(patterns, path string, asPrefix bool) bool {
	segments := strings.Split(path, "/")
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		wanted, compared := strings.Split(pattern, "/"), segments
		if asPrefix {
			compared = segments[:min(len(wanted), len(segments))]
		}
		return slices.EqualFunc(wanted, compared, func(want, segment string) bool { return want == "*" || want == segment })
	})
}

// checkREST decides on a request for a canonical path of the REST API.
func checkREST(grant spec.Grant, r Request, path string) (Decision, error) {
	if isRead(r) && matchesAny(accountReads, path, false) {
		return Decision{}, nil
	}
	below, isRepositoryPath := strings.CutPrefix(withRepositoryName(r, path), "/repos/")
	if !isRepositoryPath {
		return anonymousRead(r)
	}
	repository, rest := cutRepository(below)
	isListedRead := isRead(r) && (rest == "" || matchesAny(repositoryReads, rest, true))
	switch {
	case isListedRead && checkAccess(grant, repository, read) == nil:
		return Decision{}, nil
	case r.Method == http.MethodPost && matchesAny(repositoryPosts, rest, false),
		r.Method == http.MethodPatch && matchesAny(repositoryPatches, rest, false):
		return Decision{}, checkAccess(grant, repository, write)
	}
	return anonymousRead(r)
}

// withRepositoryName turns the path of a read below /repositories/NUMBER into the same path below /repos/OWNER/NAME.
// GitHub links to the later pages of a list in that form. Any other path, and a number that is unknown, stay as they are.
func withRepositoryName(r Request, path string) string {
	below, isNumbered := strings.CutPrefix(path, "/repositories/")
	text, _, _ := strings.Cut(below, "/")
	number, err := strconv.ParseUint(text, 10, 63)
	if !isNumbered || !isRead(r) || err != nil || strconv.FormatUint(number, 10) != text {
		return path
	}
	// This is the older form of a repository's ID in GraphQL, and the only one that follows from its number.
	repository, err := repositoryOf(base64.StdEncoding.EncodeToString([]byte("010:Repository"+text)), r.Ask)
	if err != nil || !IsRepository(repository) {
		return path
	}
	return "/repos/" + repository + below[len(text):]
}

// checkGit decides on a request of git or Git LFS. These send the login only once they have been refused without it, so
// they get a refusal that explains itself, and no anonymous read.
func checkGit(grant spec.Grant, r Request, path string) (Decision, error) {
	repository, rest := cutRepository(path[1:])
	repository = strings.TrimSuffix(repository, ".git")
	isLFS := strings.HasPrefix(rest, "info/lfs/")
	switch {
	case rest == "git-upload-pack", rest == "info/refs" && r.Query == "service=git-upload-pack", isLFS && isRead(r):
		return Decision{}, checkAccess(grant, repository, read)
	case rest == "info/lfs/objects/batch" && checkAccess(grant, repository, write) != nil:
		return checkLFSDownload(grant, r, repository)
	case rest == "git-receive-pack", rest == "info/refs", isLFS:
		return Decision{}, checkAccess(grant, repository, write)
	}
	return anonymousRead(r)
}

// checkLFSDownload decides on a batch request for a repository that must not be changed. Only its body says whether it
// asks to download or to upload.
func checkLFSDownload(grant spec.Grant, r Request, repository string) (Decision, error) {
	if err := checkAccess(grant, repository, read); err != nil {
		return Decision{}, err
	}
	body, err := r.Body()
	if err != nil {
		return Decision{}, err
	}
	var batch struct {
		Operation string          `json:"operation"`
		Objects   json.RawMessage `json:"objects"`
		Transfers json.RawMessage `json:"transfers,omitempty"`
		Ref       json.RawMessage `json:"ref,omitempty"`
		HashAlgo  json.RawMessage `json:"hash_algo,omitempty"`
	}
	if json.Unmarshal(body, &batch) != nil || batch.Operation != "download" {
		return Decision{}, checkAccess(grant, repository, write)
	}
	body, err = json.Marshal(batch)
	return Decision{Body: body, ContentType: "application/vnd.git-lfs+json"}, err
}
