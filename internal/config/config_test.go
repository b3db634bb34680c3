package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// user has a home with a project in it. Paths are relative to the home.
type user struct {
	t     *testing.T
	host  host.Host
	store store.Store
}

const (
	projectFile = "project/paddock.mod"
	ownFile     = ".config/paddock/paddock.mod"
)

func newUser(t *testing.T, env ...string) *user {
	t.Parallel()
	home, _ := filepath.EvalSymlinks(t.TempDir())
	u := &user{t: t, host: host.Host{Home: home, RealHome: home, Environ: append(env, "PATH="+home+"/bin")}}
	u.write("project/README", "")
	u.write("bin/claude", "")
	var err error
	u.store, err = store.Open(u.host)
	u.must(err)
	return u
}

func (u *user) must(err error) {
	u.t.Helper()
	if err != nil {
		u.t.Fatalf("%v (%s)", err, msg.Hint(err))
	}
}

func (u *user) path(name string) string { return filepath.Join(u.host.Home, name) }

func (u *user) write(name, content string) {
	u.must(os.MkdirAll(filepath.Dir(u.path(name)), 0o700))
	u.must(os.WriteFile(u.path(name), []byte(content), 0o700))
}

func (u *user) load(r Request) (*Config, error) {
	if r.Dir == "" {
		r.Dir = u.path("project")
	}
	return Load(u.host, u.store, r)
}

// trusted trusts the files, and resolves them for Claude Code.
func (u *user) trusted(r Request) (*spec.Spec, error) {
	c, err := u.load(r)
	if err != nil {
		return nil, err
	}
	for _, f := range c.Files {
		u.must(c.Trust(f))
	}
	s, _, err := c.Spec(Purpose{Agent: new(agent.All()[0])})
	return s, err
}

func (u *user) needsTrust() bool {
	u.t.Helper()
	c, err := u.load(Request{})
	u.must(err)
	_, _, err = c.Spec(Purpose{})
	if err != nil && !strings.Contains(msg.Hint(err), "paddock trust") {
		u.t.Fatal(err)
	}
	return err != nil
}

func (u *user) shelve(shelf store.Definitions, source string) {
	f, err := modfile.Parse("applied", []byte(source))
	u.must(err)
	block := slices.Concat(f.Policies, f.Namespaces)[0]
	u.must(shelf.Update(block.Name, func(d *store.Definition, _ bool) error { d.Block = block; return nil }))
}

func TestEachLayerOverridesThoseBelow(t *testing.T) {
	u := newUser(t)
	// Each layer allows its own host, and denies that of the layer below it.
	lines := func(n int) string {
		return fmt.Sprintf("allow h%d.example\n deny h%d.example\n allow only%d.example", n, n-1, n)
	}
	u.shelve(u.store.Policies(), "policy first ( "+lines(1)+" )")
	u.write(ownFile, "sandbox ( network ( use first second\n"+lines(3)+" ) )\npolicy second ( "+lines(2)+" )")
	u.shelve(u.store.Namespaces(), "namespace work ( network ( "+lines(4)+" ) )")
	u.write(projectFile, "sandbox ( network ( "+lines(5)+" ) )")
	box, err := u.store.Sandbox(store.ID{Namespace: "work", Name: "a"}, u.path("project"), false)
	u.must(err)
	u.must(box.Update(func(r *store.Record) error {
		r.Rules = []modfile.Entry{{Key: modfile.Allow, Args: []string{"h6.example"}}, {Key: modfile.Deny, Args: []string{"h5.example"}}}
		return nil
	}))
	s, err := u.trusted(Request{Sandbox: "work/a", Flags: []Flag{{"deny", "h6.example"}}})
	u.must(err)
	rules := policy.New(s.Layers...)
	for i, layer := range []string{"policy first", "policy second", LayerUser, "namespace work", LayerProject, LayerEdits, LayerFlags} {
		if v := rules.Name(fmt.Sprintf("h%d.example", i), 443); v.Outcome != policy.Denied || v.Layer != layer {
			t.Errorf("h%d is %v, want it denied by %s", i, v, layer)
		}
		if v := rules.Name(fmt.Sprintf("only%d.example", i+1), 443); i < 5 && (!v.Allowed() || v.Layer != layer) {
			t.Errorf("only%d is %v, want it allowed by %s", i+1, v, layer)
		}
	}
	if v := rules.Name("github.com", 443); v.Allowed() {
		t.Errorf("with a use line that leaves default out, github.com is %v", v)
	}
	s, err = u.trusted(Request{Sandbox: "work/a", Flags: []Flag{{Name: "no-network"}}})
	u.must(err)
	if rules := policy.New(s.Layers...); rules.Name("only3.example", 443).Allowed() || !rules.Name("api.anthropic.com", 443).Allowed() {
		t.Error("--no-network does not leave just the agent's hosts")
	}
}

func TestListsAppendAndSingleValuesReplace(t *testing.T) {
	u := newUser(t, "HOST=h")
	u.write(ownFile, "sandbox ( machine ( cpu 1 \n pids 10 \n memory_max 8G ) env ( A = 1 \n B = ${HOST}${NO:-2} \n HOST UNSET ) )")
	u.write(projectFile, "sandbox ( vm ( cpu 2 \n memory 1G ) forwards 3000 \n env A = 3 )")
	u.write(projectFile+".ci", "sandbox ( machine ( cpu 3 ) forwards 4000:80 )")
	s, err := u.trusted(Request{Profile: "ci", Flags: []Flag{{"env", "C=${HOST}"}, {"pids", "20"}}})
	u.must(err)
	if got, want := fmt.Sprint(s.Limits, s.Forwards, s.Env), "{1073741824 3 20} [{3000 3000} {4000 80}] [{B h2} {HOST h} {A 3} {C ${HOST}}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestShareAndCopyPaths(t *testing.T) {
	u := newUser(t)
	u.write("data/x", "")
	u.write("x", "content")
	u.write("project/a:b/x", "")
	u.write(projectFile, "sandbox (\n shares (\n ~/data\n ../data /home/agent/d rw\n )\n files ( ~/x /etc/x 0644 )\n)")
	s, err := u.trusted(Request{Flags: []Flag{{"share", "a:b:/ab"}, {"share", "~/data:~/e:ro"}}})
	u.must(err)
	want := "[{~/data ~/data false} {~/data ~/d true} {~/project/a:b /ab false} {~/data ~/e false}] /etc/x content -rw-r--r--"
	if got := fmt.Sprint(s.Shares, " ", s.Files[0].Guest, " ", string(s.Files[0].Content), " ", s.Files[0].Mode); strings.ReplaceAll(got, u.host.Home, "~") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTrustCoversTheExactContent(t *testing.T) {
	u := newUser(t)
	u.write(projectFile, "sandbox shop ( network ( deny x.example ) paths ( mask *.pem \n protect README ) )")
	if u.needsTrust() {
		t.Error("a file that only narrows needs trust")
	}
	const granting = "sandbox ( agent ( instructions ./README ) )"
	for _, step := range []struct{ file, content string }{
		{projectFile, `sandbox ( network ( deny source "https://x.example/list" ) )`},
		{projectFile, "policy p ( allow x.example )"},
		{projectFile, "namespace default ( shares ( ~/bin ) )"},
		{projectFile, granting},
		{projectFile, granting + " # changed"},
		{"project/README", "changed"},
	} {
		if u.write(step.file, step.content); !u.needsTrust() {
			t.Errorf("%q needs no trust", step.content)
		}
		_, err := u.trusted(Request{})
		if u.must(err); u.needsTrust() {
			t.Errorf("%q needs trust after it was given", step.content)
		}
	}
}

func TestTheUsersFileNeedsTrustWhereASandboxCanWriteIt(t *testing.T) {
	u := newUser(t)
	for file, want := range map[string]bool{"dotfiles/mine": false, "project/mine": true} {
		u.write(file, "sandbox ( network ( allow x.example ) )")
		os.Remove(u.path(ownFile))
		u.must(os.Symlink(u.path(file), u.path(ownFile)))
		if got := u.needsTrust(); got != want {
			t.Errorf("linked to %s, it needs trust: %v", file, got)
		}
	}
}

func TestWhatOnlyTheUsersFileCanDo(t *testing.T) {
	u := newUser(t, "OPENAI_API_KEY=short", "ANTHROPIC_API_KEY=made-up")
	for _, setting := range []string{
		`secrets ( TOKEN x.example from "echo x" )`,
		"secrets ( ANTHROPIC_API_KEY x.example )",
		"secrets ( ANTHROPIC_API_KEY api.anthropic.com *.anthropic.com )",
		"env ANTHROPIC_BASE_URL = https://x.example",
		"env A = ${NO:-${OPENAI_API_KEY}}",
	} {
		u.write(projectFile, "")
		u.write(ownFile, "sandbox ( "+setting+" )")
		if _, err := u.trusted(Request{}); err != nil {
			t.Errorf("in the user's file, %s gives %v", setting, err)
		}
		u.write(ownFile, "")
		for _, block := range []string{"sandbox", "namespace default"} {
			u.write(projectFile, block+" ( "+setting+" )")
			if _, err := u.trusted(Request{}); msg.Hint(err) != userFileOnlyHint {
				t.Errorf("in a project's %s, %s gives %v", block, setting, err)
			}
		}
	}
	u.write(projectFile, "sandbox ( env OPENAI_API_KEY \n secrets ( ANTHROPIC_API_KEY api.anthropic.com ) )")
	if s, err := u.trusted(Request{}); err != nil || len(s.Env) != 0 {
		t.Errorf("naming an agent's key gives %+v, %v", s, err)
	}
}

func TestAProjectsPolicyCannotStandInForTheUsers(t *testing.T) {
	u := newUser(t)
	u.shelve(u.store.Policies(), "policy corp ( deny x.example )")
	u.write(ownFile, "sandbox ( network ( use corp ) )")
	for use, want := range map[string]bool{"": false, "sandbox ( network ( use corp ) )": true} {
		u.write(projectFile, "policy corp ( allow x.example )\n"+use)
		s, err := u.trusted(Request{})
		if u.must(err); policy.New(s.Layers...).Name("x.example", 443).Allowed() != want {
			t.Errorf("with %q, x.example is not allowed: %v", use, want)
		}
	}
}

func TestMistakesNameTheirPlace(t *testing.T) {
	u := newUser(t)
	u.write("secret", "x")
	u.must(os.Symlink(u.path("secret"), u.path("project/link")))
	u.must(syscall.Mkfifo(u.path("project/fifo"), 0o600))
	for setting, want := range map[string]string{
		"network ( allow https://x.example/ )":      ":2:17: bad rule",
		"network ( use defaul )":                    "did you mean default?",
		"network ( deny source file:///etc/hosts )": "not the address of a blocklist",
		"vm ( memory 2 )":                           ":2:13: 2 needs a unit",
		"vm ( memory 2G \n memory_max 1G )":         "more than the memory_max",
		`vm ( image "" )`:                           "not an image",
		"vm ( level none ) network ( deny x.org )":  "needs a wall",
		"env A = ${NO:?ask the team}":               "NO is not set | ask the team",
		"secrets ( NO x.example )":                  "NO is not set",
		"secrets ( A = value )":                     "never from a file",
		"agent ( default emacs )":                   "no agent",
		"agent ( memory ./link )":                   "escapes",
		"agent ( memory ./fifo )":                   "not a regular file",
		"files ( ./link ~/x )":                      "escapes",
		"files ( ~/secret ~/x 644x )":               "nor a mode",
		"shares ( ./link /x )":                      "a link that the sandbox can change",
		"shares ( ~/bin relative )":                 "neither an absolute guest path",
	} {
		u.write(projectFile, "sandbox (\n"+setting+"\n)")
		_, err := u.trusted(Request{})
		if got := fmt.Sprint(err, " | ", msg.Hint(err)); !strings.Contains(got, want) || !strings.HasPrefix(got, u.path(projectFile)+":2:") || msg.Hint(err) == "" {
			t.Errorf("%s gives %s, want %s", setting, got, want)
		}
	}
}

func TestAFilesNameClaimsOnlyAFreeSandbox(t *testing.T) {
	u := newUser(t)
	open := func(dir, file string) string {
		u.write(dir+"/paddock.mod", file)
		identity, err := Identify(u.host, u.store, u.path(dir), "")
		u.must(err)
		box, err := identity.Open(u.store)
		u.must(err)
		return box.ID.String()
	}
	got := []string{open("project", "sandbox shop ( )"), open("clone", "sandbox shop ( )"), open("project", "sandbox renamed ( )"), open("project", "broken (")}
	if want := []string{"shop", store.NameFor(u.path("clone")), "shop", "shop"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if squatted := store.NameFor(u.path("later")); open("stranger", "sandbox "+squatted+" ( )") == squatted {
		t.Error("a file has taken the name of another directory's sandbox")
	}
	if identity, err := Identify(u.host, u.store, u.path("clone"), "shop"); err != nil || identity.Workspace.Root != u.path("project") {
		t.Errorf("by name from elsewhere, shop is %+v, %v", identity, err)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("namespace n ( shares ( ~/a ~/../b rw ) secrets ( A x.example shared from y ) env A = ${B:-c} \n network ( host_port 1 ) )", "~/a:~/../b:rw")
	f.Fuzz(func(t *testing.T, source, value string) {
		if file, err := modfile.Parse("f", []byte(source)); err == nil {
			for _, block := range file.Namespaces {
				if err := CheckNamespace(block); err != nil && msg.Hint(err) == "" {
					t.Fatalf("%v has no next step", err)
				}
			}
		}
		for _, kind := range FlagKinds() {
			if e, err := (Flag{kind.Name, value}).entry(host.Host{Home: "/home/u"}, "/work"); err == nil && len(e.Args) < handlerOf(e.Key).minArgs {
				t.Fatalf("--%s %q gives %+v", kind.Name, value, e)
			}
		}
	})
}

func TestWhereASandboxRunsNeedsTrust(t *testing.T) {
	u := newUser(t)
	for setting, meaning := range map[string]string{
		"wall kubernetes": "your cluster", "wall docker": "your engine", "image registry.test/a": "downloads", "kernel ./vmlinuz": "boots",
		"kube_context prod": "your login", "kube_namespace kube-system": "your login", "kube_runtime_class runc": "your login",
		"kube_node_selector role=control": "your login", "kube_linger 9d": "", "disk 1TiB": "",
	} {
		u.write(projectFile, "sandbox ( machine ( "+setting+" ) )")
		c, err := u.load(Request{})
		u.must(err)
		files, err := c.Untrusted()
		if u.must(err); !u.needsTrust() || !strings.Contains(strings.Join(files[0].Grants(), ""), meaning) {
			t.Fatalf("%s needs no trust, or the prompt does not say %q", setting, meaning)
		}
		if _, err := u.trusted(Request{}); err != nil {
			t.Errorf("%s, once trusted: %v", setting, err)
		}
	}
}
