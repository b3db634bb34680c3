package e2e

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const unsignedNotice = "commits made in this sandbox are unsigned"

// signingLab has a user who signs commits with the second key in their agent, through a program that is not inside.
func signingLab(t *testing.T) *lab.Lab {
	lab.Need(t, "git", "ssh-agent", "ssh-keygen")
	l := lab.New(t)
	l.InitGit()
	l.Sh(`set -e; cd; mkdir .ssh; for key in first sign unheld; do ssh-keygen -q -t ed25519 -N '' -f .ssh/$key; done
		echo "tester@example.com $(cat .ssh/sign.pub)" >.ssh/signers
		set_() { git config --global "$@"; }
		set_ commit.gpgSign true; set_ gpg.format ssh; set_ user.signingKey '~/.ssh/sign.pub'
		set_ gpg.ssh.allowedSignersFile '~/.ssh/signers'; set_ gpg.ssh.program /opt/1Password/op-ssh-sign`).OK()
	l.Setenv("SSH_AUTH_SOCK", l.Path("~/agent"))
	l.Command("ssh-agent", "-D", "-a", l.Path("~/agent")).Start()
	l.Eventually("the agent", func() bool { return l.Sh("ssh-add ~/.ssh/first ~/.ssh/sign").Status == 0 })
	return l
}

// commitInside makes a commit, and returns paddock's notices and whether the user's git verifies the commit that landed.
func commitInside(l *lab.Lab, flags ...string) (notices string, signed bool) {
	r := l.Paddock(append(append([]string{"run"}, flags...), "--", "git", "commit", "-qm", "Inside", "--allow-empty")...)
	r.OK()
	return r.Stderr, l.Run("git", "-c", "gpg.ssh.program=ssh-keygen", "verify-commit", "HEAD").Status == 0
}

func TestCommitsAreSignedThroughTheAgent(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	l := signingLab(t)
	for _, wantNotice := range []bool{true, false} {
		notices, signed := commitInside(l)
		if signed || strings.Contains(notices, unsignedNotice) != wantNotice {
			t.Errorf("without the agent, signed is %v, and the notices are %q", signed, notices)
		}
	}
	l.WriteFile("paddock.mod", "sandbox ( git ( ssh_agent ) )")
	mentions(t, l.Paddock("run", "--", "true").Stderr, "is not trusted yet")
	l.Paddock("trust", "--yes").OK()
	if notices, signed := commitInside(l); !signed {
		t.Errorf("the commit is unsigned: %s", notices)
	}
	l.Paddock("run", "--", "git", "verify-commit", "HEAD").OK()
}

func TestEveryWayToNameASigningKey(t *testing.T) {
	lab.Slow(t)
	t.Parallel()
	l := signingLab(t)
	// Each change adds to those before it.
	for _, c := range []struct{ change, notice string }{
		{`git config user.signingKey "key::$(cat ~/.ssh/sign.pub)"; git config gpg.ssh.program /nowhere`, ""},
		{`git config user.signingKey "$(cat ~/.ssh/sign.pub)"`, ""},
		{`git config user.signingKey ~/.ssh/unheld`, "does not hold your signing key"},
		{`git config user.signingKey ~/.ssh/sign; mv ~/.ssh/sign.pub ~/public`, ""},
		{`git config --unset user.signingKey; git config --global --unset user.signingKey
			git config --global gpg.ssh.defaultKeyCommand "sh -c 'echo key::\$(cat ~/public)'"`, ""},
		{`git config gpg.ssh.defaultKeyCommand "cat ~/public"`, "cannot tell which ssh key"},
		{`git config gpg.format openpgp; git config commit.gpgSign true`, "GPG or X.509"},
	} {
		l.Sh(c.change).OK()
		notices, signed := commitInside(l, "--ssh-agent")
		if signed != (c.notice == "") || !strings.Contains(notices, c.notice) {
			t.Errorf("after %s, signed is %v, and the notices are %q", c.change, signed, notices)
		}
	}
	l.Sh("git config gpg.format ssh; git config user.signingKey ~/.ssh/sign; git config gpg.ssh.allowedSignersFile ~/.ssh/sign").OK()
	inside := l.Paddock("run", "--ssh-agent", "--", "sh", "-c", "cat /run/paddock/git*").OK()
	if mentions(t, inside, "ssh-ed25519 "); strings.Contains(inside, "PRIVATE") {
		t.Errorf("the private key is inside:\n%s", inside)
	}
}
