package gateway

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/network/gitpush"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	maxPushes    = 32 // in progress at once; each can buffer up to gitpush.MaxHead
	maxEventRefs = 100
	// maxDiscard limits how much of a refused push is read. git reads the response only after it has sent the whole
	// push.
	maxDiscard = 2 << 30
	// maxUnescapes is how many layers of percent-encoding a chain of servers might remove from a path.
	maxUnescapes = 4

	receivePack = "/git-receive-pack"
	sshPort     = 22
	gitPort     = 9418
)

// guardsPushes reports whether a push line limits the pushes to d.
func (g *Gateway) guardsPushes(d destination) bool {
	_, guarded := g.pushes.Guard(d.name)
	return guarded
}

// withPushLine returns e with the push line that decided it.
func (e Event) withPushLine(p policy.Push) Event {
	e.Rule, e.Layer, e.Origin = "push "+p.String(), "", p.Origin
	return e
}

// pushFormRefusal refuses a way of pushing that the gateway cannot check.
func (g *Gateway) pushFormRefusal(d destination, what string) *failure {
	line, _ := g.pushes.Guard(d.name)
	f := refusal(d, what+", and pushes there are limited by "+quoteRule("push "+line.String(), line.Origin), "push with git to an https:// address")
	f.Event = f.withPushLine(line)
	return f
}

// quoteRule formats a rule for a message, followed by its origin if it has one.
func quoteRule(rule, origin string) string {
	return strings.TrimSuffix(`"`+rule+`" (`+origin+")", " ()")
}

// guardPush calls pass with the request, unless the request is a push that no push line allows, or might be one.
func (g *Gateway) guardPush(w http.ResponseWriter, r *http.Request, dest destination, pass func(*http.Request)) {
	if !g.guardsPushes(dest) {
		pass(r)
		return
	}
	repository, exact := strings.CutSuffix(r.URL.Path, receivePack)
	hasEncodedSlash := strings.Contains(strings.ToLower(rawPath(r)), "%2f")
	inGitsForm := exact && r.Method == http.MethodPost && r.URL.RawQuery == "" && !hasEncodedSlash
	switch {
	case slices.ContainsFunc(requestedMethods(r), func(method string) bool { return g.writesFiles(dest, method, r.URL.Path) }):
		g.failRequest(w, r, g.pushFormRefusal(dest, "the request writes to a repository's files, as a push by WebDAV does"))
	case !mayBePush(r):
		pass(r)
	case !inGitsForm:
		g.failRequest(w, r, g.pushFormRefusal(dest, "the request may be a push, in a form that git does not use"))
	case !g.pushSlots.tryAcquire():
		g.failRequest(w, r, refusal(dest, fmt.Sprintf("%d pushes are under way already", maxPushes), ""))
	default:
		defer g.pushSlots.release()
		g.readPush(w, r, dest, strings.TrimPrefix(repository, "/"), pass)
	}
}

// lenientPath normalizes a path as the most forgiving server would: it removes repeated percent-encoding, turns
// backslashes into slashes, and folds case.
func lenientPath(path string) string {
	for range maxUnescapes {
		parts := strings.Split(path, "%")
		for i := 1; i < len(parts); i++ {
			if c, err := url.PathUnescape("%" + parts[i][:min(2, len(parts[i]))]); err == nil {
				parts[i] = c + parts[i][2:]
			} else {
				parts[i] = "%" + parts[i]
			}
		}
		path = strings.Join(parts, "")
	}
	return strings.ToLower(strings.ToUpper(strings.ReplaceAll(path, `\`, "/")))
}

// mayBePush reports whether any server could pass the request's body to git-receive-pack.
func mayBePush(r *http.Request) bool {
	if r.ContentLength == 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		return false
	}
	return strings.Contains(lenientPath(r.RequestURI+" "+strings.Join(r.Header.Values("Content-Type"), " ")), "receive-pack")
}

// writesFiles reports whether a request could be part of git's "dumb" push, which writes repository files over WebDAV.
// It returns false for the PUT and DELETE requests of a forge's API and of Git LFS.
func (g *Gateway) writesFiles(dest destination, method, path string) bool {
	switch strings.ToUpper(method) {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodPost:
		return false
	case http.MethodPut, http.MethodPatch, http.MethodDelete:
	default:
		return true
	}
	loose := lenientPath(path)
	largeFile := strings.Contains(loose, "/info/lfs/") || strings.Contains(loose, "/gitlab-lfs/")
	for segment := range strings.FieldsFuncSeq(loose, func(r rune) bool { return r == '/' || r == ';' }) {
		isRefPath := slices.Contains([]string{"refs", "packed-refs", "head", ".."}, segment)
		isRepositoryPath := segment == "objects" || strings.HasSuffix(segment, ".git")
		if isRefPath || isRepositoryPath && !largeFile {
			return true
		}
	}
	// A repository's path need not end in .git, so also compare each prefix of the path with the push lines.
	for end := 2; end <= len(path) && end <= maxEventText && !largeFile; end++ {
		if (end == len(path) || path[end] == '/') && g.pushes.HasRepository(dest.name, dest.port, path[1:end]) {
			return true
		}
	}
	return false
}

// readPush reads and checks the commands of a push, and then streams the pack that follows them. A compressed push is
// forwarded decompressed, so that the server gets exactly the bytes that were checked.
func (g *Gateway) readPush(w http.ResponseWriter, r *http.Request, dest destination, repository string, pass func(*http.Request)) {
	out := r.WithContext(r.Context())
	var body io.Reader = r.Body
	var err error
	switch strings.ToLower(strings.Join(r.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
	case "gzip", "x-gzip":
		body, err = gzip.NewReader(body)
		out.Header, out.ContentLength = r.Header.Clone(), -1
		out.Header.Del("Content-Encoding")
		out.Header.Del("Content-Length")
	default:
		err = gitpush.ErrMalformed
	}
	if err != nil {
		g.failRequest(w, r, g.pushFormRefusal(dest, "the push is compressed, and not with gzip"))
		return
	}
	push, err := gitpush.Read(body)
	if err != nil {
		g.failRequest(w, r, g.pushFormRefusal(dest, "the push cannot be read: "+err.Error()))
		return
	}
	if len(push.Commands) == 0 && !g.pushes.HasRepository(dest.name, dest.port, repository) {
		// This is git's probe for authentication. After an empty reply git sends the real push, and can then be told
		// why it is refused.
		w.Header().Set("Content-Type", gitpush.ResultType)
		return
	}
	if len(push.Commands) > 0 {
		e, reasons := g.checkPush(dest, repository, push)
		g.report(e.withRequest(r))
		if e.Kind == Refused {
			refusePush(w, r, push, &failure{e}, reasons)
			return
		}
	}
	out.Body = readCloser{io.MultiReader(bytes.NewReader(push.Head), body), r.Body}
	pass(out)
}

type readCloser struct {
	io.Reader
	io.Closer
}

// checkPush returns a Pushed or Refused event for a push. For a refusal, it also returns the reason to give git for
// each ref.
func (g *Gateway) checkPush(dest destination, repository string, push *gitpush.Request) (Event, []string) {
	event := newEvent(Pushed, dest)
	event.Repository = truncate(dest.name + "/" + strings.TrimSuffix(repository, ".git"))
	reasons := make([]string, len(push.Commands))
	option := slices.IndexFunc(push.Options, isUnsafePushOption)
	for i, command := range push.Commands {
		verdict := g.pushes.Ref(dest.name, dest.port, repository, command.Ref, command.Deletes)
		if verdict.Refusal == "" && option >= 0 {
			verdict.Refusal = "a push option asks for a merge, or changes the repository's settings"
		}
		if i < maxEventRefs {
			event.Refs = append(event.Refs, truncate(command.Ref))
		}
		firstRefusal := verdict.Refusal != "" && event.Kind == Pushed
		if i == 0 || firstRefusal {
			event = event.withPushLine(verdict.Line)
		}
		if verdict.Refusal == "" {
			reasons[i] = "paddock: another ref in this push was refused"
			continue
		}
		reasons[i] = "paddock: " + verdict.Refusal
		if firstRefusal {
			event.Kind, event.Reason = Refused, clip(command.Ref)+": "+verdict.Refusal+", by "+quoteRule(event.Rule, event.Origin)
			if verdict.Suggestion != "" {
				event.Remedy = "add to the git block of paddock.mod, and start again: " + msg.Escape(verdict.Suggestion)
			}
		}
	}
	return event, reasons
}

// isUnsafePushOption reports whether a push option changes more than the pushed refs. GitLab has options that merge
// into another branch, and Gitea has one that makes a repository public.
func isUnsafePushOption(option string) bool {
	name, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(option)), "=")
	return strings.HasPrefix(name, "repo.") || strings.Contains(name, "auto_merge") || strings.Contains(name, "merge_when_")
}

// refusePush discards the rest of a push, and then responds with a report that git shows to the user.
func refusePush(w http.ResponseWriter, r *http.Request, push *gitpush.Request, f *failure, reasons []string) {
	_, _ = io.CopyN(io.Discard, r.Body, maxDiscard)
	report := push.Refuse(reasons, f.explanation())
	if report == nil {
		f.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Content-Type", gitpush.ResultType)
	_, _ = w.Write(report)
}
