package sandbox

import (
	"context"
	"crypto/rand"
	"net"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/paste"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox/hostfs"
	"github.com/paddock-sandbox/paddock/internal/terminal/clipboard"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

// withTerminal returns env with what a command on the user's terminal needs: the variables that name the terminal, and
// the programs that paste an image. It also tells the guest of the user's editors.
func withTerminal(env []spec.Var, o Options, cmd *protocol.Command) []spec.Var {
	if cmd.Terminal == nil {
		return env
	}
	cmd.Terminal = new(*cmd.Terminal)
	cmd.Terminal.Editor, cmd.Terminal.Visual = o.Host.Getenv("EDITOR"), o.Host.Getenv("VISUAL")
	env = append(env, hostfs.TerminalIdentity(o.Host)...)
	for _, name := range []string{"PATH", "PADDOCK_PATH"} {
		if path := lastValue(env, name); path != "" {
			env = append(env, spec.Var{Name: name, Value: paste.Dir + ":" + path})
		}
	}
	if o.Agent != nil {
		// Gemini CLI runs xclip only if this is set.
		env = append(env, spec.Var{Name: "XDG_SESSION_TYPE", Value: "x11"})
	}
	return env
}

// controls returns what the user's keys can do while p, the single command of a run, has the terminal.
func (in *instance) controls(ctx context.Context, p *Process) *console.Controls {
	c := &console.Controls{
		Box: in.Box, Refusals: in.refusals.list, AllowForNow: in.allowForNow,
		OfferImage: func(read console.ImageReader) (string, error) { return p.OfferImage(ctx, read) },
	}
	if in.AllowForProject != nil && !in.Spec.NoNetwork {
		// A run does not read saved rules again, so it gets the rule directly as well.
		c.AllowForProject = func(rule string) error {
			if err := in.allowForNow(rule); err != nil {
				return err
			}
			return in.AllowForProject(rule)
		}
	}
	return c
}

// A clipboardSocket is where the programs inside ask for the clipboard's image.
type clipboardSocket struct {
	server clipboard.Server

	mu       sync.Mutex
	listener net.Listener
}

// open starts to listen inside, unless it does so already. The socket closes with the link.
func (s *clipboardSocket) open(ctx context.Context, client *protocol.Client) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		return nil
	}
	listener, err := client.Listen(ctx, protocol.Address{Network: "unix", Address: paste.Socket})
	if err != nil {
		return err
	}
	s.listener = listener
	go s.server.Serve(listener)
	go func() {
		<-client.Done()
		listener.Close()
	}()
	return nil
}

// OfferImage lets the sandbox take the clipboard's image, once and for a moment. Call it only when the user has pressed
// the paste key on the terminal of p. If p is an agent that cannot ask for the image, OfferImage saves it inside, and
// returns the path to paste. It returns "" otherwise, or if there is no image.
func (p *Process) OfferImage(ctx context.Context, read console.ImageReader) (path string, err error) {
	in := p.in
	if err := in.clipboard.open(ctx, in.client); err != nil {
		return "", err
	}
	in.clipboard.server.Offer(func() []byte { return read(in.Host.Untrusted) }, time.Now().Add(clipboard.OfferTime))
	if p.profile == nil || !p.profile.PastesImagePath {
		return "", nil
	}
	return in.saveImage(ctx)
}

// saveImage has the image that is on offer written to a file inside, and returns its path, or "" if there is no image.
func (in *instance) saveImage(ctx context.Context) (string, error) {
	path := "/tmp/clipboard-" + rand.Text()[:8] + ".png"
	saver, err := in.client.Start(ctx, protocol.Command{Argv: []string{paste.Saver, path}, Dir: "/"}, nil)
	if err != nil {
		return "", err
	}
	defer saver.Close()
	// The user's keys wait meanwhile, and anything inside could stop the program. Next reports a broken link.
	giveUp := time.AfterFunc(clipboard.OfferTime+clipboard.ReadTimeout, func() { _ = saver.Signal(ctx, protocol.Kill) })
	defer giveUp.Stop()
	for {
		event, err := saver.Next()
		if err != nil || event.Exit != nil && *event.Exit != 0 {
			return "", err
		}
		if event.Exit != nil {
			return path, nil
		}
	}
}
