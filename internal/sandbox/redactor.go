package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// These limit what is read of each directory that is masked as a whole, which may hold a lot of data.
const (
	maxMaskedNames = 5000
	maxMaskedBytes = 8 << 20
)

// maxCheckoutDepth is how many directories deep another checkout is searched for secrets, as for apps/web/.env.
const maxCheckoutDepth = 2

var errEnoughRead = errors.New("the limit is reached")

// newRedactor returns a Redactor that knows what is kept out of the sandbox: its secrets, the stored keys, the secrets
// in the user's environment, settings and login files, and the workspace's masked files.
func (in *instance) newRedactor(o Options) (*secrets.Redactor, error) {
	r := new(secrets.Redactor)
	keys, err := in.Store.Keys()
	if err != nil {
		return nil, err
	}
	for _, value := range keys {
		r.AddValue(value)
	}
	for _, value := range in.secretValues() {
		r.AddValue(value)
	}
	for _, entry := range o.Host.Environ {
		name, value, _ := strings.Cut(entry, "=")
		r.AddVariable(name, value)
	}
	for _, value := range o.Agent.UserSetup(o.Host, o.Spec, o.Args).Credentials {
		r.AddValue(value)
	}
	addLoginFiles(r, o.Host)
	if err := addWithheld(r, in.Spec.Workspace, in.withheld()); err != nil {
		return nil, fmt.Errorf("reading the workspace's secrets: %w", err)
	}
	for _, checkout := range in.otherCheckouts() {
		addCheckoutSecrets(r, checkout)
	}
	return r, nil
}

// otherCheckouts returns the main checkouts of a worktree or a ticket. The agent's memory was written there.
func (in *instance) otherCheckouts() (checkouts []string) {
	gitDirs := slices.Clone(in.Spec.GitDirs)
	if ticket := in.Box.Record.Ticket; ticket != nil {
		for _, repo := range ticket.Repos {
			gitDirs = append(gitDirs, repo.GitDir)
		}
	}
	for _, dir := range gitDirs {
		if filepath.Base(dir) == ".git" {
			checkouts = append(checkouts, filepath.Dir(dir))
		}
	}
	return checkouts
}

// addWithheld adds the files of the workspace that the sandbox does not see as they are.
func addWithheld(r *secrets.Redactor, workspace string, withheld agent.Withheld) error {
	root, err := safefs.OpenReal(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, path := range withheld.Altered {
		addSecretFile(r, root, path, false)
	}
	names, size := 0, 0
	visit := func(_ *safefs.Dir, dir string, entry safefs.Entry) (bool, error) {
		names++
		size += addSecretFile(r, root, safefs.Join(dir, entry.Name), true)
		if names > maxMaskedNames || size > maxMaskedBytes {
			return false, errEnoughRead
		}
		return entry.IsDir, nil
	}
	for _, path := range withheld.Hidden {
		names, size = 0, 0
		addSecretFile(r, root, path, true)
		if dir, err := root.Walk(path, false); err == nil {
			_ = dir.WalkTree(path, visit) // What lies past the limits is still searched for by its shape.
			dir.Close()
		}
	}
	return nil
}

// addCheckoutSecrets adds the files near the top of a checkout whose names mark them as secrets.
func addCheckoutSecrets(r *secrets.Redactor, checkout string) {
	root, err := safefs.OpenReal(checkout)
	if err != nil {
		return
	}
	defer root.Close()
	// What cannot be read here, the user's agent could not read either.
	_ = root.WalkTree("", func(_ *safefs.Dir, dir string, entry safefs.Entry) (bool, error) {
		path := safefs.Join(dir, entry.Name)
		if !entry.IsDir && secrets.ByFileName(strings.ToLower(path)) != secrets.None {
			addSecretFile(r, root, path, false)
		}
		isSource := entry.Name != ".git" && entry.Name != "node_modules"
		return entry.IsDir && isSource && strings.Count(path, "/") < maxCheckoutDepth, nil
	})
}

// addLoginFiles adds the usual files of credentials in the user's home, which an agent outside may have printed.
func addLoginFiles(r *secrets.Redactor, h host.Host) {
	for name := range strings.FieldsSeq(".netrc .pgpass .git-credentials .npmrc .pypirc .my.cnf .vault-token .env .aws/credentials") {
		data, err := safefs.ReadFile(os.OpenFile, filepath.Join(h.RealHome, name), secrets.MaxScrub)
		if err == nil {
			r.AddFile(name, data, false)
		}
	}
}

// addSecretFile adds one file, and returns its size. It skips a link, a large file and one that cannot be read.
func addSecretFile(r *secrets.Redactor, root *safefs.Dir, path string, hidden bool) int {
	content, err := root.ReadPath(path)
	if err != nil || content == nil {
		return 0
	}
	defer content.Close()
	if content.IsRegular() && content.InMemory() {
		r.AddFile(path, content.Data, hidden)
	}
	return len(content.Data)
}

// secretValues returns the values of the secrets that the gateway holds.
func (in *instance) secretValues() (values []string) {
	in.accessMu.Lock()
	defer in.accessMu.Unlock()
	for _, binding := range in.access.secrets {
		values = append(values, binding.value)
	}
	return values
}
