package e2e

import (
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const sshd = "/usr/sbin/sshd"

// sshLab has an sshd at git.example, whose key the user knows, and an agent that holds a key for it.
func sshLab(t *testing.T) *lab.Lab {
	lab.Need(t, "ssh", "ssh-agent", "git")
	if _, err := exec.LookPath(sshd); err != nil {
		lab.Skip(t, err.Error())
	}
	l := lab.New(t)
	l.InitGit()
	l.Sh(`set -e; cd; mkdir .ssh server
for key in .ssh/id_ed25519 server/host; do ssh-keygen -q -t ed25519 -N '' -f $key; done
echo "git.example $(cat server/host.pub)" >.ssh/known_hosts
git clone -q --bare "$1" server/shop.git`, l.Project).OK()
	config := l.WriteFile("~/server/config", "HostKey "+l.Path("~/server/host")+
		"\nAuthorizedKeysFile .ssh/id_ed25519.pub\nStrictModes no\nUsePAM no\nKexAlgorithms curve25519-sha256\n")
	l.Host("git.example").TCP(22, func(c *net.TCPConn) {
		if file, err := c.File(); err == nil {
			defer file.Close()
			cmd := l.Command(sshd, "-i", "-f", config)
			cmd.Stdin, cmd.Stdout = file, file
			cmd.Start() // the lab ends it
		}
	})
	l.Setenv("SSH_AUTH_SOCK", l.Path("~/agent"))
	l.Command("ssh-agent", "-D", "-a", l.Path("~/agent")).Start()
	l.Eventually("the agent", func() bool { return l.Run("ssh-add").Status == 0 })
	return l
}

func TestSSHAgentSignsAndDoesNothingElse(t *testing.T) {
	lab.Case(t, lab.Capture)
	t.Parallel()
	l := sshLab(t)
	keys, known := l.Run("ssh-add", "-L").OK(), l.ReadFile("~/.ssh/known_hosts")
	const login = `ssh -o BatchMode=yes -o StrictHostKeyChecking=no git.example true`
	if r := l.Paddock("run", "--allow", "git.example:22", "--", "sh", "-c", `test -z "$SSH_AUTH_SOCK" && `+login+`; rm ~/.ssh/known_hosts`); !strings.Contains(r.Stderr, "Permission denied") {
		t.Errorf("without the agent: %v", r)
	}
	r := l.Paddock("run", "--ssh-agent", "--allow", "git.example:22", "--", "sh", "-ec", `cd /tmp
ssh-add -L | tee key.pub
ssh -v $1@git.example echo logged in 2>log
grep "bound agent" log
git clone -q $1@git.example:server/shop.git
git -C shop push -q origin HEAD:refs/heads/pushed
ssh-keygen -q -t ed25519 -N '' -f own
printf '#!/bin/sh\necho password\n' >ask; chmod +x ask
export SSH_ASKPASS=/tmp/ask SSH_ASKPASS_REQUIRE=force
for change in own '-d key.pub' -D -x '-s /tmp/none.so'; do ssh-add $change && echo "CHANGED $change"; done
rm -f ~/.ssh/known_hosts*
test ! -e ~/.ssh/id_ed25519`, "sh", l.Run("id", "-un").OK())
	mentions(t, r.OK(), keys, "\nlogged in", "bound agent to hostkey")
	mentions(t, r.Stderr, "refused a request to your ssh agent")
	if strings.Contains(r.Stdout, "CHANGED") || l.Run("ssh-add", "-L").OK() != keys || l.ReadFile("~/.ssh/known_hosts") != known {
		t.Errorf("the agent or known_hosts changed: %v", r)
	}
	l.Run("git", "-C", l.Path("~/server/shop.git"), "rev-parse", "pushed").OK()

	r = l.Paddock("run", "--ssh-agent", "--", "sh", "-c", login)
	if mentions(t, r.Stderr, "refused git.example:22"); r.Status == 0 {
		t.Error(r)
	}
	r = l.Sh(`ln -s "$SSH_AUTH_SOCK" agent; SSH_AUTH_SOCK=$PWD/agent paddock run --ssh-agent -- true`)
	if mentions(t, r.Stderr, "the sandbox can write"); r.Status != 125 {
		t.Error(r)
	}
}
