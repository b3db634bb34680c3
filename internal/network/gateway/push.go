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
	maxPushes    = 32 // at once, as each holds up to gitpush.MaxHead
	maxEventRefs = 100
	// maxDiscard is how much of a refused push is read, since git listens only once it has sent it all.
	maxDiscard = 2 << 30
	// maxUnescapes is how many layers of escaping a chain of servers might take off a path.
	maxUnescapes = 4

	receivePack = "/git-receive-pack"
	sshPort     = 22
	gitPort     = 9418
)

func (g *Gateway) guardsPushes(d destination) bool {
	_, guarded := g.pushes.Guard(d.name)
	return guarded
}

// byLine adds the push line behind a decision.
func (e Event) byLine(p policy.Push) Event {
	e.Rule, e.Layer, e.Origin = "push "+p.String(), "", p.Origin
	return e
}

// unreadPush refuses a way of pushing that the gateway cannot judge.
func (g *Gateway) unreadPush(d destination, what string) *failure {
	line, _ := g.pushes.Guard(d.name)
	f := refusal(d, what+", and pushes there are limited by "+cite("push "+line.String(), line.Origin), "push with git to an https:// address")
	f.Event = f.byLine(line)
	return f
}

func cite(rule, origin string) string {
	return strings.TrimSuffix(`"`+rule+`" (`+origin+")", " ()")
}

// guardPush calls pass with the request, unless it is or may be a push that no line allows.
func (g *Gateway) guardPush(w http.ResponseWriter, r *http.Request, d destination, pass func(*http.Request)) {
	if !g.guardsPushes(d) {
		pass(r)
		return
	}
	repository, exact := strings.CutSuffix(r.URL.Path, receivePack)
	switch {
	case slices.ContainsFunc(methods(r), func(method string) bool { return g.writesFiles(d, method, r.URL.Path) }):
		g.fail(w, r, g.unreadPush(d, "the request writes to a repository's files, as a push by WebDAV does"))
	case !mayPush(r):
		pass(r)
	case !exact || r.Method != http.MethodPost || r.URL.RawQuery != "" || strings.Contains(strings.ToLower(rawPath(r)), "%2f"):
		g.fail(w, r, g.unreadPush(d, "the request may be a push, in a form that git does not use"))
	case !g.pushing.take():
		g.fail(w, r, refusal(d, fmt.Sprintf("%d pushes are under way already", maxPushes), ""))
	default:
		defer g.pushing.give()
		g.readPush(w, r, d, strings.TrimPrefix(repository, "/"), pass)
	}
}

// lenient spells a path as the most forgiving server would read it.
func lenient(path string) string {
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

// mayPush reports whether some server could hand the request's body to git-receive-pack.
func mayPush(r *http.Request) bool {
	if r.ContentLength == 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		return false
	}
	return strings.Contains(lenient(r.RequestURI+" "+strings.Join(r.Header.Values("Content-Type"), " ")), "receive-pack")
}

// writesFiles tells git's "dumb" push from the uses of PUT and DELETE by a forge's API and by Git LFS.
func (g *Gateway) writesFiles(d destination, method, path string) bool {
	switch strings.ToUpper(method) {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodPost:
		return false
	case http.MethodPut, http.MethodPatch, http.MethodDelete:
	default:
		return true
	}
	loose := lenient(path)
	largeFile := strings.Contains(loose, "/info/lfs/") || strings.Contains(loose, "/gitlab-lfs/")
	for segment := range strings.FieldsFuncSeq(loose, func(r rune) bool { return r == '/' || r == ';' }) {
		if slices.Contains([]string{"refs", "packed-refs", "head", ".."}, segment) ||
			!largeFile && (segment == "objects" || strings.HasSuffix(segment, ".git")) {
			return true
		}
	}
	for end := 2; end <= len(path) && end <= maxEventText && !largeFile; end++ {
		if (end == len(path) || path[end] == '/') && g.pushes.Names(d.name, d.port, path[1:end]) {
			return true
		}
	}
	return false
}

// readPush judges the commands, and lets the pack stream behind them. A compressed push is passed on
// unpacked, so that the server gets the bytes that were judged.
func (g *Gateway) readPush(w http.ResponseWriter, r *http.Request, d destination, repository string, pass func(*http.Request)) {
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
		g.fail(w, r, g.unreadPush(d, "the push is compressed, and not with gzip"))
		return
	}
	push, err := gitpush.Read(body)
	if err != nil {
		g.fail(w, r, g.unreadPush(d, "the push cannot be read: "+err.Error()))
		return
	}
	if len(push.Commands) == 0 && !g.pushes.Names(d.name, d.port, repository) {
		// Git goes on to the push itself, and can then be told why it is refused.
		w.Header().Set("Content-Type", gitpush.ResultType)
		return
	}
	if len(push.Commands) > 0 {
		e, reasons := g.judgePush(d, repository, push)
		if g.report(e.about(r)); e.Kind == Refused {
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

// judgePush returns the push as Pushed or Refused, and for a refusal what to tell git about each ref.
func (g *Gateway) judgePush(d destination, repository string, push *gitpush.Request) (Event, []string) {
	e := eventAt(Pushed, d)
	e.Repository = bounded(d.name + "/" + strings.TrimSuffix(repository, ".git"))
	reasons := make([]string, len(push.Commands))
	option := slices.IndexFunc(push.Options, reachesFurther)
	for i, c := range push.Commands {
		v := g.pushes.Ref(d.name, d.port, repository, c.Ref, c.Deletes)
		if v.Refusal == "" && option >= 0 {
			v.Refusal = "a push option asks for a merge, or changes the repository's settings"
		}
		if i < maxEventRefs {
			e.Refs = append(e.Refs, bounded(c.Ref))
		}
		if i == 0 || v.Refusal != "" && e.Kind == Pushed {
			e = e.byLine(v.Line)
		}
		if reasons[i] = "paddock: another ref in this push was refused"; v.Refusal == "" {
			continue
		}
		if reasons[i] = "paddock: " + v.Refusal; e.Kind == Pushed {
			e.Kind, e.Reason = Refused, clip(c.Ref)+": "+v.Refusal+", by "+cite(e.Rule, e.Origin)
			if v.Lift != "" {
				e.Remedy = "add to the git block of paddock.mod, and start again: " + msg.Escape(v.Lift)
			}
		}
	}
	return e, reasons
}

// reachesFurther knows the push options by which GitLab merges into another branch, and Gitea makes a repository public.
func reachesFurther(option string) bool {
	name, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(option)), "=")
	return strings.HasPrefix(name, "repo.") || strings.Contains(name, "auto_merge") || strings.Contains(name, "merge_when_")
}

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
