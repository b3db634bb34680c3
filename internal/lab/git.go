package lab

import (
	"bytes"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// InitGit gives the user a git identity, and makes the project a repository with one commit, on main,
// of all that is in it.
func (l *Lab) InitGit() {
	l.t.Helper()
	Need(l.t, "git")
	l.Sh(`git config --global user.name Tester && git config --global user.email tester@example.com &&
		git init -q -b main && git add -A && git commit -q --allow-empty -m First`).OK()
}

// A GitServer is git's own HTTP server, as a handler. Anyone can fetch from it and push to it.
// Serve large pushes over HTTP/1.1: over HTTP/2, Debian 12's git now and then corrupts one of more than 1 MiB.
type GitServer struct {
	lab     *Lab
	backend cgi.Handler
}

// GitServer makes a server with an empty repository at each of the paths, such as "acme/shop.git".
func (l *Lab) GitServer(repos ...string) *GitServer {
	l.t.Helper()
	Need(l.t, "git")
	git, err := lookPath(world.path, "git")
	l.check(err)
	root := l.t.TempDir()
	s := &GitServer{lab: l, backend: cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Dir: root,
		// The backend takes pushes only from someone with a name.
		Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_NOSYSTEM=1", "REMOTE_USER=tester"},
	}}
	for _, repo := range repos {
		l.check(os.MkdirAll(filepath.Join(root, repo), 0o755))
		s.Git(repo, "init", "--bare", "-b", "main")
	}
	return s
}

// Git runs git in one of the server's repositories and returns what it printed.
func (s *GitServer) Git(repo string, args ...string) string {
	s.lab.t.Helper()
	cmd := exec.Command(s.backend.Path, args...)
	cmd.Dir, cmd.Env = filepath.Join(s.backend.Dir, repo), s.backend.Env
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.lab.t.Fatalf("git %q on the server: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (s *GitServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Git sends a large push in chunks, and CGI must know the length first.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r = r.Clone(r.Context())
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	s.backend.ServeHTTP(w, r)
}
