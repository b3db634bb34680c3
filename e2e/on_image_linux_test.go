package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/lab/modelapi"
)

// imageLab returns a user whose sandboxes run on Debian's image, unless a flag names another.
func imageLab(t *testing.T) *lab.Lab {
	t.Helper()
	lab.OnlyOn(t, "image")
	t.Parallel()
	return lab.New(t)
}

func TestImageWithNothingInIt(t *testing.T) {
	l := imageLab(t)
	mentions(t, l.Paddock("run", "--image", lab.Bare.Path(t), "--", "/run/paddock/paddock", "version").OK(), "paddock")
	mentions(t, l.Paddock("why", "/etc/passwd").Stdout, "an image's")
	if r := l.Paddock("run", "--image", lab.Bare.Path(t), "--", "true"); r.Status != 127 {
		t.Error("the host's programs are there:", r)
	}
	got := l.Paddock("run", "--image", lab.Bare.Path(t), "--share", "/bin/busybox:/tools/busybox", "--", "/tools/busybox", "sh", "-c",
		`/tools/busybox id -un; /tools/busybox id -gn; echo $LAB_IMAGE $USER $SHELL; /tools/busybox cat /README`).OK()
	if want := "root\nroot\nbare root /bin/sh\nno shell, no libc"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// makePackage builds a package whose files have other owners, and whose script makes its user and acts as it.
const makePackage = `cd ~; mkdir -p p/DEBIAN p/usr/bin p/var/lib/tool repo
printf 'Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: A <a@example.com>\nDescription: a tool\n' > p/DEBIAN/control
printf '#!/bin/sh\necho the tool ran\n' > p/usr/bin/tool
cat > p/DEBIAN/postinst <<'END'
#!/bin/sh -e
useradd --system tool
install -d -o tool -g mail -m 2770 /var/log/tool
su -s /bin/sh tool -c 'touch /var/log/tool/made'
rm /etc/ssl/certs/ca-certificates.crt; update-ca-certificates
END
chmod 755 p/DEBIAN p/DEBIAN/postinst; chmod 2555 p/usr/bin/tool
tar -C p/DEBIAN -czf control.tar.gz .; tar -C p --exclude DEBIAN --owner 7 --group 8 --numeric-owner -czf data.tar.gz .
echo 2.0 > debian-binary; ar rc repo/tool.deb debian-binary control.tar.gz data.tar.gz
cd repo; { cat ../p/DEBIAN/control; echo Filename: tool.deb; stat -c 'Size: %s' tool.deb; echo SHA256: $(sha256sum < tool.deb | cut -c-64); } > Packages`

func TestImageTakesADebianPackage(t *testing.T) {
	l := imageLab(t)
	lab.Need(t, "ar")
	l.Sh("set -e; " + makePackage).OK()
	l.Serve("apt.example.com", http.FileServer(http.Dir(l.Path("~/repo"))))
	l.InitGit()
	l.WriteFile(".env", "TOKEN=mine")
	// The secret has the host inspected, so apt must trust the sandbox's authority, also once the bundle is made anew.
	l.Setenv("KEY", "made up")
	run := func(script string) lab.Result {
		return l.Paddock("run", "--secret", "KEY@apt.example.com", "--", "sh", "-ec", script)
	}
	run(`mkdir -p /usr/local/share; : > /etc/ca-certificates.conf`).OK()
	run(`echo 'deb [trusted=yes] https://apt.example.com ./' > /etc/apt/sources.list; apt-get update; apt-get install -y tool
		test "$CURL_CA_BUNDLE" = /etc/ca-certificates/paddock-bundle.pem; curl -fsS https://apt.example.com/Packages
		env -i /usr/bin/curl -fsS https://apt.example.com/Packages; touch new; chown 7:8 new`).OK()
	if got := run(`tool; ls /var/log/tool; id -un tool; stat -c %a /usr/bin/tool`).OK(); got != "the tool ran\nmade\ntool\n2555" {
		t.Errorf("the next run has:\n%s", got)
	}
	l.Sh(`test "$(stat -c %u:%g new)" = "$(id -u):$(id -g)"`).OK()
	for _, script := range []string{"umount /proc", "grep mine .env", "mknod /disk b 8 0", "touch /dev/x"} {
		if r := run(script); r.Status == 0 {
			t.Errorf("root could %s", script)
		}
	}
	run("touch .git/hooks/x; chmod 0 .git/config").OK()
	l.Sh("test ! -e .git/hooks/x -a -r .git/config").OK()
	mentions(t, run("cat /proc/self/status").OK(), "CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1")
	if r := l.Paddock("run", "-s", "other", "--", "tool"); r.Status != 127 {
		t.Error("another sandbox has the package:", r)
	}
}

func TestImageLayerLastsUntilDestroy(t *testing.T) {
	l := imageLab(t)
	sh := func(image lab.Image, script string) {
		l.Paddock("run", "--image", image.Path(t), "--", "sh", "-ec", script).OK()
	}
	sh(lab.Busybox, `rm /bin/vi; mkdir -p /kept/closed/d; ln -s "$PWD" /kept/project; touch mine; chmod 0 /kept/closed`)
	sh(lab.Debian, `test ! -e /kept`)
	sh(lab.Busybox, `test -d /kept; test ! -e /bin/vi`)
	l.Paddock("destroy").OK()
	if left := l.Sh(`find "$1" -name upper`, l.Path(stateDir)).OK(); left != "" || !l.Exists("mine") {
		t.Errorf("left: %s", left)
	}
	sh(lab.Busybox, `test ! -e /kept; test -e /bin/vi`)
}

func TestImageLayerHasOneWriter(t *testing.T) {
	l := imageLab(t)
	l.Paddock("up").OK()
	l.Paddock("exec", "--", "sh", "-ec", "echo first > /installed; rm /usr/bin/socat").OK()
	second := l.Paddock("run", "--share", l.Mkdir("~/data")+":/data", "--", "sh", "-c", "cat /installed; command -v socat; touch /tmp/f ~/f f && echo works; touch /lost")
	if second.Stdout != "first\nworks\n" || second.Status == 0 {
		t.Error(second)
	}
	mentions(t, second.Stderr, "here the image is read-only", "Read-only file system")
	mentions(t, l.Paddock("exec", "--image", lab.Busybox.Path(t), "--", "true").Stderr, "cannot be applied")
	l.Paddock("exec", "--", "test", "!", "-e", "/data").OK()
	l.Paddock("down").OK()
	if r := l.Paddock("run", "--", "touch", "/lost"); r.Status != 0 || r.Stderr != "" {
		t.Error(r)
	}
}

func TestImageHookRunsOnceOnEachImage(t *testing.T) {
	l := imageLab(t)
	l.WriteFile("paddock.mod", "sandbox (\n on create (\n \"echo $LAB_IMAGE >> ~/ran\"\n )\n)\n")
	l.Paddock("trust", "--yes").OK()
	var ran string
	for _, image := range []lab.Image{lab.Busybox, lab.Debian, lab.Busybox} {
		l.Paddock("up", "--image", image.Path(t)).OK()
		ran = l.Paddock("exec", "--", "cat", l.Path("~/ran")).OK()
		l.Paddock("down").OK()
	}
	if ran != "busybox\ndebian" {
		t.Errorf("it ran on %q", ran)
	}
}

// What one run leaves in the layer is what the next run's guest builds on, while it can still reach the host's files.
func TestImageLinksLeadNowhereElse(t *testing.T) {
	l := imageLab(t)
	outside := l.TempDir()
	l.WriteFile(outside+"/passwd", "mine")
	note := l.WriteFile("~/note", "shared")
	l.WriteFile(".env", "TOKEN=mine")
	run := func(script string, shares ...string) string {
		args := []string{"run", "--image", lab.Busybox.Path(t)}
		for _, at := range shares {
			args = append(args, "--share", note+":"+at)
		}
		return l.Paddock(append(args, "--", "sh", "-ec", script, "sh", outside)...).OK()
	}
	run(`ln -sf "$1/passwd" /etc/passwd; rm /etc/group; mkfifo /etc/group; ln -s "../../../../../../../..$1" /etc/profile.d
		ln -s "$1" /out; ln -s /proc /kernel; ln -s /run/paddock /own; mkdir -p /run/paddock; ln -s "$PWD" /work; ln -s loop /loop; ln -s /usr/bin /good`)
	got := run(`id -un; id -gn; grep mine .env || true; readlink /good; cat /out/a /kernel/version /own/paddock /work/.env /loop/a /usr/bin/a; /run/paddock/paddock version >/dev/null`,
		"/out/a", "/kernel/version", "/own/paddock", "/work/.env", "/loop/a", "/good/a")
	if want := "root\nroot\n/usr/bin\n" + strings.Repeat("shared", 6); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := l.Sh(`cd "$1"; ls; cat passwd`, outside).OK(); got != "passwd\nmine" {
		t.Errorf("the host's directory has %q", got)
	}
}

func TestImageGuardsAWorkspaceBehindALink(t *testing.T) {
	l := imageLab(t)
	project := l.TempDir()
	// The workspace is to be below a directory that the image has as a link.
	l.Graft(project, "/linked/project")
	l.Sh(`cd /linked/project; paddock run -s linked -- true
		cd "$1"/sandboxes/default/linked/layers/*/upper; rm -r linked; mkdir real; ln -s real linked`, l.Path(stateDir)).OK()
	running := l.Command("sh", "-c", `cd /linked/project; exec paddock run -s linked -- sh -c '
		pwd -P; until test -s .env; do sleep 0.02; done; cat .env'`).Start()
	running.WaitFor("/real/project")
	l.Sh(`cd "$1"; echo TOKEN=mine > new; mv new .env`, project).OK()
	mentions(t, running.Wait().OK(), "TOKEN=paddock-stand-in-")
}

func TestImageBorrowsAnAgent(t *testing.T) {
	l := imageLab(t)
	bin := l.Mkdir("~/tools/bin")
	l.Setenv("PATH", bin+":/usr/bin:/bin:"+filepath.Dir(l.Sh("command -v paddock").OK()))
	gemini := func() lab.Result { return l.Paddock("gemini", "--image", lab.Busybox.Path(t)) }
	if r := gemini(); r.Status != 127 {
		t.Error(r)
	} else {
		mentions(t, r.Stderr, "the image has no Gemini CLI", "npm install")
	}

	l.WriteFile("~/tools/node_modules/part/text", "the host's agent")
	l.WriteFile("~/tools/node_modules/agent/cli", "#!/usr/bin/env runner\n")
	l.Sh(`cd ~/tools; ln -s ../node_modules/agent/cli bin/gemini`).OK()
	mentions(t, gemini().Stderr, "its interpreter or a library")
	l.WriteFile("~/tools/bin/runner", "#!/bin/sh\ncat $(dirname $(realpath $1))/../part/text\n")
	if got := gemini().OK(); got != "the host's agent" {
		t.Errorf("got %q", got)
	}

	l.Paddock("run", "--image", lab.Busybox.Path(t), "--", "sh", "-c", `printf '#!/bin/sh\necho its own' > /bin/gemini; chmod +x /bin/gemini`).OK()
	for _, step := range []string{"true", "rm ~/tools/bin/gemini"} {
		if l.Sh(step).OK(); gemini().OK() != "its own" {
			t.Errorf("after %s, the image's own agent did not run", step)
		}
	}
}

func TestImageRunsTheHostsRealAgents(t *testing.T) {
	lab.OnlyOn(t, "image")
	eachAgent(t, func(t *testing.T, a agentCLI) {
		l := lab.New(t)
		api := a.setUp(l, "echo on $LAB_IMAGE")
		agentShows(t, "the output", a.run(l).OK(), modelapi.Closing)
		_, results := conversation(t, api)
		agentShows(t, "the task's output", results, "on debian")
	})
}
