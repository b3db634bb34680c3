package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const boundValue = "sk-made-up-5f0c1d7e9a3b42c8"

// secretLab has a secret for api.example. Its servers say whether they got the value, and echo what they got.
func secretLab(t *testing.T, tools ...string) (l *lab.Lab, run func(command ...string) lab.Result) {
	t.Parallel()
	lab.Need(t, tools...)
	l = lab.New(t)
	l.Setenv("KEY", boundValue)
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Api-Key")
		if _, password, ok := r.BasicAuth(); ok {
			key = password
		}
		if r.URL.Path == "/away" {
			http.Redirect(w, r, "https://other.example/", http.StatusFound)
			return
		}
		w.Header().Set("Seen", key)
		io.WriteString(w, fmt.Sprintf("value=%v echo=%s\n", key == boundValue, key))
	})
	l.Serve("api.example", echo)
	l.Serve("other.example", echo)
	sandbox := l.Sandbox("--secret", "KEY@api.example", "--allow", "*.example")
	return l, func(command ...string) lab.Result {
		t.Helper()
		r := l.Run(sandbox[0], slices.Concat(sandbox[1:], command)...)
		if strings.Contains(r.Stdout+r.Stderr, boundValue) {
			t.Errorf("the value was seen: %v", r)
		}
		return r
	}
}

func TestSecretReachesOnlyItsHost(t *testing.T) {
	lab.Core(t)
	_, run := secretLab(t, "curl")
	standIn := run("printenv", "KEY").OK()
	for arguments, want := range map[string]bool{
		`-H "x-api-key: $KEY" --http2 https://api.example/`:   true,
		`-H "x-api-key: $KEY" --http1.1 https://api.example/`: true,
		`-u "git:$KEY" https://api.example/`:                  true,
		`-H "x-api-key: $KEY" http://api.example/`:            false,
		`-H "x-api-key: $KEY" https://other.example/`:         false,
		`-H "x-api-key: $KEY" -L https://api.example/away`:    false,
	} {
		mentions(t, run("sh", "-c", "curl -sSi "+arguments).OK(), fmt.Sprintf("value=%v echo=%s", want, standIn))
	}
}

func TestSecretFromDotenv(t *testing.T) {
	l, run := secretLab(t, "curl")
	l.Unsetenv("KEY")
	fetch := func() lab.Result { return run("sh", "-c", `curl -sS -H "x-api-key: $KEY" https://api.example/`) }

	// A link could lead to another project's secrets.
	l.Sh(`echo "KEY=$1" >"$HOME/other.env"; ln -s "$HOME/other.env" .env`, boundValue).OK()
	mentions(t, fetch().Stderr, "KEY is not set", ".env")

	l.Sh("rm .env").OK()
	l.WriteFile(".env", "KEY=the-default-for-everyone\n")
	l.WriteFile(".env.local", "\ufeffexport KEY=\""+boundValue+"\" # mine\r\n")
	mentions(t, fetch().OK(), "value=true")
	run("cat", ".env.local").OK() // run fails the test if the value is seen.
	mentions(t, run("echo", boundValue).Stderr, "holds the value of the secret KEY")

	l.Setenv("KEY", "the-one-in-the-environment")
	mentions(t, fetch().OK(), "value=false")
	l.Unsetenv("KEY")

	// A repository cannot send the value elsewhere unless the user trusts it.
	l.WriteFile("paddock.mod", "sandbox (\n\tsecrets ( KEY other.example )\n)\n")
	mentions(t, fetch().Stderr, "not trusted")
}

func TestSecretFromNodeAndPython(t *testing.T) {
	_, run := secretLab(t, "node", "python3")
	mentions(t, run("node", "-e",
		`fetch("https://api.example/", {headers: {"x-api-key": process.env.KEY}}).then(r => r.text()).then(console.log)`).OK(), "value=true")
	mentions(t, run("python3", "-c", `import os, ssl, urllib.request as u
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(u.Request("https://api.example/", headers={"x-api-key": os.environ["KEY"]}), context=strict).read())`).OK(), "value=true")
}

func TestStrangersCredentialIsRefused(t *testing.T) {
	lab.Case(t)
	_, run := secretLab(t, "curl")
	r := run("curl", "-sS", "-H", "x-api-key: stranger", "https://api.example/")
	mentions(t, r.OK(), "not this sandbox's", "$KEY")
	mentions(t, r.Stderr, "refused api.example:443")
	mentions(t, run("curl", "-sS", "https://api.example/").OK(), "value=false")
	mentions(t, run("curl", "-sS", "-H", "x-api-key: stranger", "https://other.example/").OK(), "echo=stranger")
}

func TestClientThatDistrustsTheCAIsReported(t *testing.T) {
	lab.Case(t)
	l, run := secretLab(t, "curl")
	only := l.WriteFile("lab-ca.pem", l.CAPEM())
	fetch := func(url string) lab.Result {
		return run("curl", "-sS", "--cacert", only, "--capath", l.Project, url)
	}
	fetch("https://other.example/").OK()
	r := fetch("https://api.example/")
	if r.Status == 0 {
		t.Error(r)
	}
	mentions(t, r.Stderr, "api.example:443", "pin certificates", "bind no secret")
}

func TestSecretIsNowhereToBeFound(t *testing.T) {
	lab.Core(t)
	l, run := secretLab(t, "curl")
	standIn := run("printenv", "KEY").OK()
	// It leaves out paddock's own program, and the agents that an image is lent.
	seen := run("sh", "-c", `curl -sS -H "x-api-key: $KEY" https://api.example/ >reply
cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null
grep -rsa --exclude-dir=host --exclude=paddock '' "$HOME" /run /tmp reply; true`).OK()
	mentions(t, seen, "KEY="+standIn, "value=true")
	// The lab's users share their initramfs files, one of which holds this test's own program.
	if r := l.Run("grep", "-rlF", "-D", "skip", "--exclude=initramfs-*", boundValue, l.Home); r.Stdout != "" {
		t.Errorf("the value was stored: %v", r)
	}
}
