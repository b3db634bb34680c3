package config

import (
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

func (u *user) combine(root, api, web string) (*spec.Spec, error) {
	u.write(projectFile, "sandbox (\nincludes ( ./api ./web )\n"+root+"\n)")
	u.write("project/api/paddock.mod", "sandbox (\n"+api+"\n)")
	u.write("project/web/paddock.mod", "sandbox (\n"+web+"\n)")
	c, err := Load(u.host, u.store, Request{Dir: u.host.Home + "/project"})
	if err != nil {
		return nil, err
	}
	s, _, err := c.build(Purpose{DisplayOnly: true})
	return s, err
}

func TestIncludesCombine(t *testing.T) {
	u := newUser(t)
	s, err := u.combine("machine ( cpu 1 )\non up root",
		"machine (\ncpu 4\nmemory 2GiB\npids 9\n)\non up api\npaths (\nmask key *.pem\nexpose .env.*\n)", "machine (\nmemory 900MiB\npids 10\n)\non up web")
	u.must(err)
	if want := (spec.Limits{Memory: 2 << 30, CPUs: 1, PIDs: 10}); s.Limits != want {
		t.Errorf("the limits are %+v", s.Limits)
	}
	if want := []spec.Hook{{Command: "root"}, {Command: "api", Dir: s.Workspace + "/api"}, {Command: "web", Dir: s.Workspace + "/web"}}; !slices.Equal(s.OnUp, want) {
		t.Errorf("the hooks are %v", s.OnUp)
	}
	if got := slices.Concat(s.Guards.Mask, s.Guards.Expose); !slices.Equal(got, []string{"./api/key", "*.pem", "./api/.env.*"}) {
		t.Errorf("the guards are %q", got)
	}

	const strict, standard = "machine ( level strict )", "machine ( level standard )"
	if _, err := u.combine("", strict, standard); err == nil || !strings.Contains(err.Error(), "api/paddock.mod:2") || !strings.Contains(err.Error(), "web/paddock.mod:2") {
		t.Errorf("a disagreement gives %v", err)
	}
	for _, files := range [][3]string{{strict, strict, standard}, {"", strict, strict}} {
		if s, err := u.combine(files[0], files[1], files[2]); err != nil || s.Level != spec.Strict {
			t.Errorf("%q gives %v", files, err)
		}
	}
	if _, err := u.combine("", "includes ../web", ""); err == nil || !strings.Contains(err.Error(), "only the file of a project's root") {
		t.Errorf("nested includes give %v", err)
	}
}

func TestFindRootPassesOverARootThatDoesNotInclude(t *testing.T) {
	u := newUser(t)
	project := u.host.Home + "/project"
	u.write(projectFile, "sandbox ( includes ./api )")
	for dir, want := range map[string]string{"/api": project, "/other": project + "/other"} {
		u.write("project"+dir+"/.git/HEAD", "")
		if root, repos, err := FindRoot(u.host, project+dir); err != nil || root != want || !slices.Equal(repos, []string{project + dir}) {
			t.Errorf("from %s: %s, %q, %v", dir, root, repos, err)
		}
	}
}
