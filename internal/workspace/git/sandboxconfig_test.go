package git

import (
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

// insideFiles calls SandboxConfig for a directory in the home, and returns the files by their paths inside.
func (h *scratchHome) insideFiles(dir string) (map[string]string, []spec.Var) {
	h.Helper()
	mounts, env, notices := SandboxConfig(h.Context(), h.host, &spec.Spec{Workspace: h.host.Home + "/" + dir}, h.host.Home+"/state")
	if len(notices) > 0 && !strings.Contains(notices[0], "unsigned") {
		h.Fatal(notices)
	}
	files := map[string]string{}
	for _, m := range mounts {
		files[m.Target] = string(m.Data)
	}
	return files, env
}

func (h *scratchHome) wantInside(dir, key, want string) {
	h.Helper()
	files, _ := h.insideFiles(dir)
	if got := LastValue(ParseConfig(files[sandboxConfig]), key); got != want {
		h.Errorf("%s is %q, want %q", key, got, want)
	}
}

func TestInsideCarriesSettingsWithoutSecrets(t *testing.T) {
	t.Parallel()
	h := newScratchHome(t)
	h.sh("repo .; git config commit.gpgsign true")
	h.wantInside("p", "push.default", "current")
	h.write("ignored", "*.o\n")
	h.write(".config/git/attributes", "*.key filter=crypt\n")
	h.write(".gitconfig", `[user]name = Me
		signingkey = hunter2
		[push]default = upstream
		[core]excludesFile = ~/ignored
		[credential]helper = hunter2
		[alias]st = status
		up = !echo hunter2
		[url "https://hunter2@h.test/"]insteadOf = a:
		[url "https://m.test/"]insteadOf = b:
		[filter "crypt"]clean = crypt https://me:hunter2@h.test/
		smudge = crypt --password=hunter2
		required`)
	for key, want := range map[string]string{
		"user.name": "Me", "push.default": "upstream", "alias.st": "status", "url.https://m.test/.insteadof": "b:",
		"filter.crypt.clean": "crypt https://h.test/", "filter.crypt.required": "true", "core.excludesfile": layout.RunDir + "/gitignore",
	} {
		h.wantInside("p", key, want)
	}
	files, env := h.insideFiles("p")
	if strings.Contains(files[sandboxConfig], "hunter2") {
		t.Errorf("a secret came along:\n%s", files[sandboxConfig])
	}
	if files[layout.RunDir+"/gitignore"] != "*.o\n" || files[layout.RunDir+"/gitattributes"] == "" || UserIgnores(h.host) != "*.o\n" {
		t.Errorf("the ignore rules or attributes are missing: %q", files)
	}
	if !slices.Contains(env, spec.Var{Name: ParametersVariable, Value: "'commit.gpgsign=false'"}) {
		t.Errorf("signing stays on: %v", env)
	}
}

func TestInsideFollowsConditionalIncludes(t *testing.T) {
	t.Parallel()
	h := newScratchHome(t)
	h.sh("repo .; git worktree add -qb topic ../w")
	h.write(".gitconfig", "[user]name = Me\n[includeIf \"onbranch:topic*\"]path = work\n")
	h.write("work", "[user]name = Work\n")
	h.wantInside("p", "user.name", "Me")
	h.sh("git switch -qc topic2")
	h.wantInside("p", "user.name", "Work")
	h.wantInside("w", "user.name", "Work")
	h.write("work", "[user]name = Changed\n")
	h.wantInside("w", "user.name", "Changed")

	// With nothing changed, git is not needed.
	h.host.Environ[1] = "PATH=/nowhere"
	h.wantInside("w", "user.name", "Changed")
}

func TestInsideCopiesNoFileThatTheWorkspaceChose(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"include": "git config --global include.path p/inc; git config -f inc core.excludesFile ~/key",
		"link":    "git config --global core.excludesFile ~/p/link; ln -s ../key link",
	} {
		h := newScratchHome(t)
		h.write("key", "hunter2")
		h.sh(script)
		for _, untrusted := range [][]string{nil, {h.host.Home + "/p"}} {
			h.host.Untrusted = untrusted
			h.sh("rm -rf ~/state")
			files, _ := h.insideFiles("p")
			if _, copied := files[layout.RunDir+"/gitignore"]; copied != (untrusted == nil) {
				t.Errorf("%s, with %q untrusted: copied is %v", name, untrusted, copied)
			}
		}
	}
}

func TestInsideReportsABrokenConfig(t *testing.T) {
	t.Parallel()
	h := newScratchHome(t)
	h.write(".gitconfig", "[user\n")
	files, _, notices := SandboxConfig(t.Context(), h.host, &spec.Spec{Workspace: h.host.Home + "/p"}, t.TempDir())
	if len(files) == 0 || len(notices) != 1 {
		t.Errorf("got %d files and the notices %q", len(files), notices)
	}
}
