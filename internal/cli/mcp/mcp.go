// Package mcp serves one sandbox to an agent that runs outside it, over the Model Context Protocol.
// The model chooses every argument. No tool changes what the sandbox allows.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sandbox/lease"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	defaultTimeout = 2 * time.Minute
	maxTimeout     = time.Hour
	// maxCalls is how many calls are served at once. Others wait.
	maxCalls = 16
)

const instructions = "These tools work in a paddock sandbox, which holds the project but not the rest of the user's files, " +
	"and reaches only allowed hosts. If something is refused, do not look for a way round: tell the user what you need and why. " +
	"describe_sandbox lists what is allowed."

type session struct {
	// opener is copied for each start, which so reads the settings anew.
	opener supervisor.Opener
	// workspace is the one that the server began with.
	workspace string
	// timeout, if set, is the most that a command gets, and what it gets by default.
	timeout time.Duration
	// holding has a value while box is looked at or replaced.
	holding chan struct{}
	box     *lease.Box
	calls   chan struct{}
	// spills counts the outputs that were kept in a file, which is named after id.
	spills atomic.Int64
	id     string
}

// Serve answers one client, until it leaves or ctx ends.
func Serve(ctx context.Context, opener supervisor.Opener, version string, in io.ReadCloser, out io.WriteCloser) (err error) {
	// The sandbox starts with the first call, as a slow start would outlast a client's patience. A mistake shows now.
	first := opener
	wanted, err := first.Look()
	if err != nil {
		return err
	}
	if alone, _ := config.Weakens(config.Keep(opener.Request.Flags, opener.Request.Dir)); alone && wanted.Level != spec.None {
		return supervisor.ErrAlone
	}
	se := &session{
		opener: opener, workspace: wanted.Workspace, timeout: wanted.Timeout,
		holding: make(chan struct{}, 1), calls: make(chan struct{}, maxCalls), id: newID(),
	}
	defer func() {
		if se.holding <- struct{}{}; se.box != nil {
			se.removeSpills(ctx)
			err = errors.Join(err, se.box.Close())
		}
	}()
	options := &sdk.ServerOptions{Instructions: instructions}
	if wanted.Level == spec.None || wanted.BestEffort {
		options.Instructions = "These tools may run with no sandbox, on the user's own machine. describe_sandbox says whether they do."
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "paddock", Version: version}, options)
	se.addTools(ctx, server)
	if err := server.Run(ctx, &sdk.IOTransport{Reader: in, Writer: out}); ctx.Err() == nil {
		return err
	}
	return nil
}

// hold returns the sandbox, which it starts if it has not been started, or has stopped.
func (s *session) hold(ctx context.Context) (_ *lease.Box, err error) {
	select {
	case s.holding <- struct{}{}:
		defer func() { <-s.holding }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.box != nil && s.box.Over() {
		_ = s.box.Close() // a call has told of its end, or nothing was lost by it
		s.box = nil
	}
	if s.box == nil {
		s.box, err = s.start(ctx)
	}
	return s.box, err
}

// start keeps to one workspace. With a .git in the directory where it starts, the model would shed the project's rules.
func (s *session) start(ctx context.Context) (*lease.Box, error) {
	opener := s.opener
	now, err := opener.Look()
	if err != nil {
		return nil, err
	} else if now.Workspace != s.workspace {
		return nil, msg.WithHint(fmt.Errorf("the workspace was %s, and would now be %s", msg.Escape(s.workspace), msg.Escape(now.Workspace)),
			"ask the user to see why, and to restart this server")
	}
	return lease.Ensure(ctx, opener, nil)
}

// add adds a tool whose result is a text. Its error is a result too, for the model to read. serving ends all calls.
func add[In any](serving context.Context, s *session, server *sdk.Server, tool *sdk.Tool, do func(context.Context, *lease.Box, In) (string, error)) {
	sdk.AddTool(server, tool, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(serving, cancel)()
		select {
		case s.calls <- struct{}{}:
			defer func() { <-s.calls }()
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
		var result string
		box, err := s.hold(ctx)
		if err == nil {
			result, err = do(ctx, box, in)
		}
		if err != nil {
			result = msg.Lines(result, err.Error(), advice(err))
		}
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: result}}, IsError: err != nil}, nil, nil
	})
}

func advice(err error) string {
	if errors.Is(err, supervisor.ErrNotRunning) {
		return "The next call starts it again, with an empty /tmp."
	} else if next := msg.Hint(err); next != "" {
		return "hint: " + next
	}
	return ""
}
