package git

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/network/sshagent"
	"github.com/paddock-sandbox/paddock/internal/sys/charset"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// signingSwitches are the settings that make git sign without being asked. signingOptions say how it signs.
	signingSwitches = " commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign "
	signingOptions  = " gpg.format user.signingkey gpg.ssh.defaultkeycommand gpg.ssh.allowedsignersfile "

	signingKeyFile     = layout.RunDir + "/git-signing-key.pub"
	allowedSignersFile = layout.RunDir + "/git-allowed-signers"
	// unsignedMarker is the file in the state directory that holds what the user was last told about unsigned commits.
	unsignedMarker = "git-unsigned"

	signingKeyTimeout = 5 * time.Second
)

func isSigningSetting(s Setting) bool { return hasWord(signingSwitches+signingOptions, s.Key) }

// A signingPlan says how git signs in a sandbox.
type signingPlan struct {
	// settings take the place of the user's, and of the repository's.
	settings []Setting
	files    []layout.Mount
	// unsigned says why commits inside are not signed, if the user's own are.
	unsigned error
}

// planSigning makes git in the sandbox sign as the user's does, through the ssh agent at socket. If that cannot work, it
// turns signing off, so that commits do not fail. Only the public key enters the sandbox.
func planSigning(ctx context.Context, h host.Host, socket string, user, repo []Setting) signingPlan {
	all := slices.Concat(user, repo)
	key, err := findSigningKey(ctx, h, socket, user, all)
	var plan signingPlan
	for name := range strings.FieldsSeq(signingSwitches) {
		value := LastValue(all, name)
		isOn := isTrue(value) || value == "if-asked"
		if isOn && err != nil {
			plan.settings = append(plan.settings, Setting{name, "false"})
			plan.unsigned = err
		} else if isOn {
			plan.settings = append(plan.settings, Setting{name, value})
		}
	}
	if err != nil {
		return plan
	}
	// A program such as 1Password's op-ssh-sign cannot run inside. ssh-keygen gets the same signature from the agent.
	plan.settings = append(plan.settings,
		Setting{"gpg.format", "ssh"}, Setting{"gpg.ssh.program", "ssh-keygen"}, Setting{"user.signingkey", signingKeyFile})
	plan.files = []layout.Mount{{Kind: layout.File, Target: signingKeyFile, Data: []byte(key + "\n")}}
	if signers := LastValue(all, "gpg.ssh.allowedsignersfile"); signers != "" {
		plan.addAllowedSigners(h, signers)
	}
	return plan
}

// addAllowedSigners lets git in the sandbox verify signatures with the user's file of allowed signers. A repository's
// config can name any file, so only the lines with a public key are copied.
func (p *signingPlan) addAllowedSigners(h host.Host, path string) {
	path = expandUserHome(h, path)
	// A file that cannot be read here may be in the workspace, where the sandbox finds it at the same path.
	data, err := readTrustedFile(h, path)
	if err == nil {
		var signers strings.Builder
		for line := range strings.Lines(charset.Decode(data)) {
			if sshagent.PublicKey(line) != "" {
				signers.WriteString(strings.TrimSpace(line) + "\n")
			}
		}
		path = allowedSignersFile
		p.files = append(p.files, layout.Mount{Kind: layout.File, Target: path, Data: []byte(signers.String())})
	}
	p.settings = append(p.settings, Setting{"gpg.ssh.allowedsignersfile", path})
}

// findSigningKey returns the public key that the user signs with, or says why the sandbox cannot sign with it. all holds
// the user's settings, followed by the repository's.
func findSigningKey(ctx context.Context, h host.Host, socket string, user, all []Setting) (string, error) {
	if LastValue(all, "gpg.format") != "ssh" {
		return "", msg.WithHint(errors.New("your GPG or X.509 key stays outside"),
			"sign them outside with git rebase --force-rebase BASE, or sign with an ssh key and add --ssh-agent")
	}
	if socket == "" {
		return "", msg.WithHint(errors.New("the sandbox cannot use your ssh agent"),
			"to sign them, add --ssh-agent, or git ( ssh_agent ) to your paddock.mod")
	}
	ctx, cancel := context.WithTimeout(ctx, signingKeyTimeout)
	defer cancel()
	var held []string
	// A socket that a sandbox could have replaced is left alone.
	if path, _, err := h.Resolve(socket); err == nil {
		held, _ = sshagent.ListKeys(ctx, path) // An agent that does not answer is like one without the key.
	}
	var key string
	name, command := LastValue(all, "user.signingkey"), LastValue(all, "gpg.ssh.defaultkeycommand")
	switch {
	case name != "":
		key = readPublicKey(h, name)
	case command == "ssh-add -L":
		key = sshagent.PublicKey(strings.Join(held, "\n"))
	case command != "" && command == LastValue(user, "gpg.ssh.defaultkeycommand"):
		// A command that only a repository's config names is never run on the host.
		key = runKeyCommand(ctx, h, command)
	}
	if key == "" {
		return "", msg.WithHint(errors.New("paddock cannot tell which ssh key you sign with"),
			"set user.signingKey to the public key, or to its file outside the project")
	}
	if !slices.Contains(held, key) {
		return "", msg.WithHint(errors.New("your ssh agent does not hold your signing key"),
			"add it with ssh-add, or set SSH_AUTH_SOCK to the agent that has it, such as 1Password's, and start again")
	}
	return key, nil
}

// readPublicKey returns the public key that a value of user.signingKey stands for, or "". The value is the key itself, or
// the path of either half.
func readPublicKey(h host.Host, value string) string {
	if key := sshagent.PublicKey(strings.TrimPrefix(value, "key::")); key != "" {
		return key
	}
	path := expandUserHome(h, value)
	for _, file := range []string{path + ".pub", path} {
		data, _ := readTrustedFile(h, file) // Either file may well be missing.
		if key := sshagent.PublicKey(charset.Decode(data)); key != "" {
			return key
		}
	}
	return ""
}

// runKeyCommand returns the public key that the user's gpg.ssh.defaultKeyCommand prints first, or "".
func runKeyCommand(ctx context.Context, h host.Host, command string) string {
	cmd, err := h.Command(ctx, "sh", "-c", command)
	if err != nil {
		return ""
	}
	cmd.WaitDelay = time.Second
	output, _ := cmd.Output() // A command that fails prints no key.
	return sshagent.PublicKey(strings.TrimPrefix(string(output), "key::"))
}

// noticeOnce returns the notice that commits are unsigned, unless the user of this sandbox has had the same one before.
func (p *signingPlan) noticeOnce(stateDir string) []string {
	marker := filepath.Join(stateDir, unsignedMarker)
	if p.unsigned == nil {
		if len(p.files) > 0 {
			_ = os.Remove(marker) // Signing works, so it is news if it stops again.
		}
		return nil
	}
	notice := fmt.Sprintf("commits made in this sandbox are unsigned: %v\n  %s", p.unsigned, msg.Hint(p.unsigned))
	told, _ := os.ReadFile(marker)
	if string(told) == notice {
		return nil
	}
	// If the marker cannot be written, the user is only told again.
	_ = safefs.WriteCache(marker, notice)
	return []string{notice}
}
