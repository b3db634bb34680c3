package rules

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

func sampleRules() *Rules {
	return New(spec.Guards{
		Protect: []string{"./deploy/prod", "*.lock", "./**/conf/app.yml"},
		Mask:    []string{"./data", "*.sqlite", "./logs/**/*.log", "[^a-z].dat"},
		Expose:  []string{"./data/**/*.md", "./.aws/config", "./web/.env", "*.p12", "./.idea/dictionary.xml"},
	}, Found{
		Protect: []string{"scripts/[x].sh"}, Mask: []string{"private/real"},
		HookDirs: []string{"tools/hooks"}, IsHook: func(name string) bool { return name == "pre-commit" },
	})
}

func TestFold(t *testing.T) {
	for want, names := range map[string][]string{
		".vscode/tasks.json": {".VSCode/Tasks.JSON", ".vscode. /tasks.json::$DATA", ".v\u017fcode/tas\u212as.json", ".vs\u200ccode/\ufefftasks.json"},
		"caf\u00e9":          {"CAFE\u0301", "CAF\u00c9"},
		"strasse":            {"Stra\u00dfe", "STRA\u1e9eE"},
		"../a/...":           {"../A/..."},
	} {
		for _, name := range names {
			if got := Fold(name); got != want {
				t.Errorf("Fold(%q) is %q, want %q", name, got, want)
			}
		}
	}
}

func TestKindsOfName(t *testing.T) {
	for _, c := range []struct {
		test    func(string) bool
		yes, no string
	}{
		{IsGitName, ".git .GIT git~1 GIT~1. .git::$INDEX_ALLOCATION .g\u200cit .g\u0131t", "git .github .gitignore a.git"},
		{IsDependency, "node_modules node_modules.bak .venv .venv-3.12 venv311 Pods vendor", "src venvoy target .jj .hg"},
		{IsBuild, "target dist .next __pycache__", "src node_modules"},
	} {
		for want, names := range map[bool]string{true: c.yes, false: c.no} {
			for name := range strings.FieldsSeq(names) {
				if c.test(name) != want {
					t.Errorf("%s: want %v", name, want)
				}
			}
		}
	}
}

func TestProtected(t *testing.T) {
	r := sampleRules()
	// A bar marks the end of the protected path. Without one, the path is not protected.
	for marked := range strings.FieldsSeq(`.vscode|/tasks.json a/b/c/d/.VSCode.|/x .claude/hooks|/a/b .claude/notes.md hooks/a x.code-workspace|
		a:b.code-workspace| .mcp.json:x| .cargo/config.toml| .cargo/audit.toml .github/hooks|/a .github/workflows/a.yml .hg/hgrc| .hg/store/x
		mise.local.toml| .config/mise|/config.toml lefthook-local.yml| lefthook.go .husky|/_/h .srt-settings.json| .opencode/tui.json|
		.env| a/.env.local| .env.example .env/ .env/bin/python .npmrc| .envrc| target/.vscode|/x
		node_modules/a/.vscode/x vendor/a/.env .vscode|/node_modules/x node_modules/a.lock|
		VSCODE~1|/tasks.json MCP~1.JSO| CLAUDE~1/SETTIN~2.JSO| VS1A2B~1| ENV~1| PROJEC~1.COD| NOTES~1.TXT REPORT~1 a~1
		deploy/prod|/a Deploy/PROD| deploy/dev a/deploy/prod a/b/x.lock| conf/app.yml| a/conf/conf/app.yml| scripts/[x].sh| scripts/x.sh
		tools/hooks/pre-commit| wt/tools/hooks/_/Pre-Commit| tools/hooks/PRE-CO~1| tools/hooks/README tools/pre-commit
		web/.env Web/.env| .idea/dictionary.xml .idea|/workspace.xml .vscode|/a.p12`) {
		want, rest, isProtected := strings.Cut(marked, "|")
		path := want + rest
		if !isProtected {
			want = ""
		}
		if top, reason := r.Protected(path); top != want || (reason != "") != isProtected {
			t.Errorf("%s: got %q, %q", marked, top, reason)
		}
	}
}

func TestEveryBuiltInIsProtectedInAnySpelling(t *testing.T) {
	r, random := New(spec.Guards{}, Found{}), rand.New(rand.NewPCG(1, 2))
	for _, b := range builtIns().all {
		if Fold(b.text) != b.text || strings.Count(b.text, "*") > 1 || strings.Contains(b.name, "/") {
			t.Errorf("%s can match nothing", b.text)
		}
		path := strings.Repeat("a/", random.IntN(200))
		for _, c := range strings.Replace(b.text, "*", "x", 1) {
			path += []string{string(c), strings.ToUpper(string(c)), "\u200d" + string(c)}[random.IntN(3)]
		}
		if top, reason := r.Protected(path + "/x"); top != path || reason != b.reason || Reason("vendor/"+path) != reason {
			t.Errorf("%q: got %q, %q", path, top, reason)
		}
	}
}

func TestSecret(t *testing.T) {
	r := sampleRules()
	for want, paths := range map[secrets.Kind]string{
		secrets.Hidden: `a/b/c/d/ID_RSA a.pem. a:b.pem .ssh/ .ssh/known_hosts .ssh/a.p12 .aws/credentials .aws/CONFIG data/a.csv data/a/b DATA/ a/b.SQLite
			logs/a.log logs/a/b/c.log A.dat private/real private/real/a node_modules/a.sqlite node_modules/a/.netrc`,
		secrets.Scrubbed: ".ENV web/.ENV web/a/.env node_modules/a/.env",
		secrets.None:     "main.go .env/ .env/bin/python web/.env a.p12 .aws/ .aws/config data/ data/a/ data/a/b.md a/data logs/a.txt a.dat vendor/a/b.pem",
	} {
		for marked := range strings.FieldsSeq(paths) {
			path, isDir := strings.CutSuffix(marked, "/")
			if got := r.Secret(path, isDir); got != want {
				t.Errorf("%s is of kind %d, want %d", marked, got, want)
			}
		}
	}
}

func TestQuestionsAboutAPath(t *testing.T) {
	r := sampleRules()
	for _, c := range []struct {
		test    func(string) bool
		yes, no string
	}{
		{r.Masked, "data data/a a.sqlite", "data/a.md id_rsa private/real"},
		{r.ReadOnly, "deploy/prod/a a.lock", "deploy .vscode scripts/[x].sh"},
		{r.Exposed, "web/.env a/b.p12/c", "web WEB/.env web/.env. web/.env:x"},
		{r.LeadsToProtected, ".claude a/.GitHub .cargo CLAUDE~1 deploy a/conf scripts tools a/tools/hooks", "src a/deploy a/scripts node_modules/a/.github"},
		{func(dir string) bool { return MayMatchBelow("./a/**/*.md", dir) }, "a a/b", "b"},
	} {
		for want, paths := range map[bool]string{true: c.yes, false: c.no} {
			for path := range strings.FieldsSeq(paths) {
				if c.test(path) != want {
					t.Errorf("%s: want %v", path, want)
				}
			}
		}
	}
}

func TestExplain(t *testing.T) {
	for path, want := range map[string]Grounds{
		"main.go":      {},
		"data/a":       {Secret: secrets.Hidden, Mask: Cause{At: "data", Asked: "./data"}},
		".vscode/a":    {Protect: Cause{At: ".vscode", BuiltIn: ".vscode", Reason: ReasonOpening}},
		"private/real": {Secret: secrets.Hidden, Mask: Cause{At: "private/real"}},
		"web/.env": {
			Secret:  secrets.Scrubbed,
			Mask:    Cause{At: "web/.env", BuiltIn: "a dotenv file", Exposed: "./web/.env"},
			Protect: Cause{At: "web/.env", BuiltIn: ".env*", Reason: ReasonDotenv, Exposed: "./web/.env"},
		},
	} {
		if got := sampleRules().Explain(path, false); got != want {
			t.Errorf("%s: got %+v", path, got)
		}
	}
}

const ordinaryPath = "packages/ui/src/components/Button.test.tsx"

func TestOrdinaryPathsCostNoAllocation(t *testing.T) {
	r := sampleRules()
	allocations := testing.AllocsPerRun(10, func() {
		r.Secret(ordinaryPath, false)
		r.Protected(ordinaryPath)
		r.LeadsToProtected(ordinaryPath)
		r.Masked(ordinaryPath)
		IsGitName("README.md")
		IsDependency("Sources")
		IsBuild("Sources")
		Fold("src/main.go")
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkSecret(b *testing.B) {
	r := New(spec.Guards{}, Found{})
	for b.Loop() {
		r.Secret(ordinaryPath, false)
	}
}

func BenchmarkProtected(b *testing.B) {
	r := New(spec.Guards{}, Found{})
	for b.Loop() {
		r.Protected(ordinaryPath)
	}
}

func FuzzRules(f *testing.F) {
	f.Add("./a/**/[b-c]*", "a/x/B\u0301:c/VSCODE~1")
	f.Fuzz(func(t *testing.T, pattern, path string) {
		if folded := Fold(path); strings.Count(folded, "/") != strings.Count(path, "/") {
			t.Errorf("it folds to %q", folded)
		}
		r := New(spec.Guards{Protect: []string{pattern}, Mask: []string{pattern}}, Found{HookDirs: []string{pattern}})
		top, _ := r.Protected(path)
		if !strings.HasPrefix(path, top) || r.Masked(path) && r.Secret(path, false) != secrets.Hidden {
			t.Errorf("the answers disagree: %+v", r.Explain(path, false))
		}
		r.LeadsToProtected(path)
	})
}
