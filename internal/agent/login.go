package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent/login"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A loginMethod says where one agent keeps its login on the host, and what a sandbox gets in its place. The zero value
// describes an agent that only takes keys.
type loginMethod struct {
	format spec.LoginFormat
	// files lists the agent's stores, the preferred one first. They are at the same paths in a private home.
	files []configPath
	// onlyInside is true if files are moved out of a private home, but are not read on the host.
	onlyInside bool
	// keychainItem, if set, returns the item that comes before the files on macOS.
	keychainItem func(host.Host) (service, account string)
	// perProvider is true if the agent uses all the credentials in its store, and not only the first.
	perProvider bool
	// serve says how a sandbox uses a credential. It returns false if paddock does not know where that may be sent.
	serve func(login.Credential) (servedLogin, bool)
	// borrow, if set, returns logins of another program that the agent can use. A command prints each of them.
	borrow func(host.Host) []servedLogin
	// lenderCommand is the command with which the user logs in to that program.
	lenderCommand string
	// present, if set, gives the agent the stand-ins for its logins in a form other than their variables.
	present func(Setup, []presentedLogin) ([]spec.Var, error)

	// weakKeys lists the variables that give way to a login when they are merely exported, as they do on the host.
	weakKeys []string
	// keyChosen, if set, reports whether the user has told the agent on the host to use that key all the same.
	keyChosen func(h host.Host, value string) bool
	// keyWinsInside is true if the agent uses a key that it finds inside, even if it has a login.
	keyWinsInside bool

	// command holds the arguments with which the agent logs in on the host.
	command []string
	// refusedArgs lists the starts of the argument lists that would log in inside.
	refusedArgs []string
	// closed lists token endpoints that serve other programs too, and so are closed only where this agent runs.
	closed []string
}

// A servedLogin is a credential of the user's, as a sandbox gets it.
type servedLogin struct {
	// title completes "your ...", as in "Claude login (Max)".
	title string
	// api is the host of the api whose key it replaces.
	api     string
	secrets []spec.Secret
	env     []spec.Var
}

// A presentedLogin is a credential with its stand-in.
type presentedLogin struct {
	login.Credential
	standIn string
}

func (l servedLogin) hosts() []string {
	var hosts []string
	for _, s := range l.secrets {
		if !slices.Contains(hosts, s.Hosts[0]) {
			hosts = append(hosts, s.Hosts...)
		}
	}
	return hosts
}

// offer returns the offer to use the login. Its key does not depend on the account or the plan, so a sandbox follows
// the user to whichever account they log in to.
func (l servedLogin) offer() Offer {
	source := l.secrets[0].Login
	text := fmt.Sprintf("use your %s at %s; it stays outside", l.title, strings.Join(l.hosts(), " and "))
	return NewOffer(loginOfferKind, text, append(l.hosts(), string(source.Store.Format), source.Entry)...)
}

const loginOfferKind = "login"

// IsLogin reports whether the offer is to use a login.
func (o Offer) IsLogin() bool { return strings.HasPrefix(o.Key, loginOfferKind+":") }

// withPlan appends a plan's name to a title, as in "Claude login (Max)".
func withPlan(title, plan string) string {
	if plan == "" {
		return title
	}
	letters := []rune(msg.Clip(plan))
	return title + " (" + strings.ToUpper(string(letters[:1])) + string(letters[1:]) + ")"
}

// hostStores returns the agent's stores on the host that may exist. It leaves out a store that a sandbox could write.
func (m loginMethod) hostStores(h host.Host) (stores []spec.LoginStore) {
	if len(m.files) == 0 || m.onlyInside {
		return nil
	}
	lockDir, _, err := h.Resolve(m.files[0].dir.onHost(h))
	if err != nil {
		lockDir = ""
	}
	if m.keychainItem != nil && runtime.GOOS == "darwin" {
		service, account := m.keychainItem(h)
		stores = append(stores, spec.LoginStore{Format: m.format, Service: service, Account: account, LockDir: lockDir})
	}
	for _, file := range m.files {
		path, _, err := h.Resolve(file.onHost(h))
		if err == nil {
			stores = append(stores, spec.LoginStore{Format: m.format, File: path, LockDir: lockDir})
		}
	}
	return stores
}

// readHost returns the user's logins on the host, and notices about what cannot be used.
func (m loginMethod) readHost(h host.Host) (logins []servedLogin, notices []string) {
	if m.borrow != nil {
		return m.borrow(h), nil
	}
	return m.read(h, m.hostStores(h)...)
}

// read returns the logins in the first of the stores that holds any, and notices about what cannot be used.
func (m loginMethod) read(h host.Host, stores ...spec.LoginStore) (logins []servedLogin, notices []string) {
	for _, store := range stores {
		credentials, err := login.Read(context.Background(), h, store)
		if err != nil {
			notices = append(notices, "a login is left out: "+msg.Escape(err.Error()))
		}
		if !m.perProvider {
			credentials = credentials[:min(1, len(credentials))]
		}
		var unknown []string
		for _, c := range credentials {
			served, ok := m.serve(c)
			if !ok {
				unknown = append(unknown, c.Entry)
				continue
			}
			for i := range served.secrets {
				served.secrets[i].Login = spec.Login{Store: store, Entry: c.Entry}
			}
			logins = append(logins, served)
		}
		if len(unknown) > 0 {
			notices = append(notices, msg.Escape(fmt.Sprintf("paddock cannot serve %s from %s", msg.Clip(strings.Join(unknown, ", ")), store))+
				"\n  store the provider's key with paddock auth set VARIABLE, and start with --secret VARIABLE@HOST")
		}
		if len(logins) > 0 {
			break
		}
	}
	return logins, notices
}

// presentLogins gives the agent the stand-ins for the logins among the Spec's secrets. It returns variables to set.
func (m loginMethod) presentLogins(setup Setup) ([]spec.Var, error) {
	if m.present == nil {
		return nil, nil
	}
	var all []presentedLogin
	for _, secret := range setup.Spec.Secrets {
		if secret.Login.Store.Format != m.format {
			continue
		}
		credentials, err := login.Read(context.Background(), setup.Host, secret.Login.Store)
		if err != nil {
			return nil, err
		}
		for _, c := range credentials {
			if c.Entry == secret.Login.Entry {
				all = append(all, presentedLogin{c, setup.StandIns[secret.Name]})
			}
		}
	}
	return m.present(setup, all)
}

// LoginCommand returns the command with which the user logs in on the host, or "" if paddock serves no login for the
// agent.
func (p Profile) LoginCommand() string {
	if p.login.serve == nil || p.login.onlyInside {
		return ""
	}
	return strings.Join(append([]string{p.Name}, p.login.command...), " ")
}

// LogIn runs the agent's own login on the host, on this process's terminal. It runs in /, so that no project's settings
// or hooks take effect outside a sandbox.
func (p Profile) LogIn(ctx context.Context, h host.Host) error {
	cmd, err := h.Command(ctx, p.Name, p.login.command...)
	if err != nil {
		return err
	}
	// Some programs take their directory from PWD.
	cmd.Env = append(cmd.Env, "PWD="+cmd.Dir)
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("opening the terminal for %s: %w", p.LoginCommand(), err)
	}
	defer terminal.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	err = cmd.Run()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		return msg.WithHint(errors.New(p.LoginCommand()+" ended with status "+strconv.Itoa(exit.ExitCode())), "run it yourself, and start again")
	}
	return err
}

// CheckArgs fails if the arguments ask the agent to log in, which inside would leave a credential where the sandbox can
// read it.
func (p Profile) CheckArgs(args []string) error {
	if slices.Contains(args, "status") || hasFlag(args, []string{"--help", "-h"}) {
		return nil
	}
	for _, refused := range p.login.refusedArgs {
		words := strings.Fields(refused)
		if slices.Equal(args[:min(len(args), len(words))], words) {
			return msg.WithHint(errors.New("a login is made outside the sandbox, so that nothing inside can read it"),
				fmt.Sprintf("run %s, and then paddock auth import %s", cmp.Or(p.LoginCommand(), p.login.lenderCommand), p.Name))
		}
	}
	return nil
}

// readHostSettings returns the content of one of the agent's JSON files on the host, without its comments. It returns
// nil if that cannot be read.
func readHostSettings(h host.Host, file configPath) []byte {
	path, _, err := h.Resolve(file.onHost(h))
	if err != nil {
		return nil
	}
	content, _ := safefs.ReadFile(os.OpenFile, path, maxSettings)
	return blankComments(content)
}

// A LoginStatus describes one login that paddock could serve.
type LoginStatus struct {
	Title string
	// Store says where it is kept.
	Store string
	Offer Offer
}

// HostLogins lists the agent's logins on the host, and notices about those that cannot be used.
func (p Profile) HostLogins(h host.Host) ([]LoginStatus, []string) {
	logins, notices := p.login.readHost(h)
	return describeLogins(logins), notices
}

// MovedLogins lists the agent's logins that MoveLoginsOut has put in dir.
func (p Profile) MovedLogins(h host.Host, dir string) []LoginStatus {
	p.movedLogins = dir
	logins, _ := p.readMovedLogins(h)
	return describeLogins(logins)
}

// RemoveMovedLogins removes the agent's logins from dir, and reports whether there were any.
func (p Profile) RemoveMovedLogins(dir string) (found bool, err error) {
	names, _ := fs.Glob(os.DirFS(dir), p.Name+".*") // An agent's name is no pattern.
	for _, name := range names {
		err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
	}
	return len(names) > 0, err
}

func describeLogins(logins []servedLogin) (all []LoginStatus) {
	for _, l := range logins {
		all = append(all, LoginStatus{Title: l.title, Store: cmp.Or(l.secrets[0].Command, l.secrets[0].Login.Store.String()), Offer: l.offer()})
	}
	return all
}
