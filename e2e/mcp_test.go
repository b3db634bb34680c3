package e2e

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/lab/modelapi"
)

// An mcpClient talks to a server that the lab's user runs.
type mcpClient struct {
	*mcp.ClientSession
	t      *testing.T
	server *lab.Cmd
}

type mcpArgs = map[string]any

func mcpConnect(t *testing.T, server *lab.Cmd) mcpClient {
	t.Helper()
	stdin, requests, _ := os.Pipe()
	replies, stdout, _ := os.Pipe()
	server.Stdin, server.Stdout = stdin, stdout
	server.Start()
	stdin.Close()
	stdout.Close()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.IOTransport{Reader: replies, Writer: requests}, nil)
	if err != nil {
		t.Fatalf("%v\n%s", err, server.Output())
	}
	t.Cleanup(func() { session.Close() })
	return mcpClient{session, t, server}
}

// call returns a tool's text, with "ERROR " in front if it failed.
func (c mcpClient) call(tool string, args mcpArgs) (text string) {
	c.t.Helper()
	result, err := c.CallTool(c.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
	if err != nil {
		return "ERROR " + err.Error()
	} else if result.IsError {
		text = "ERROR "
	}
	for _, content := range result.Content {
		text += content.(*mcp.TextContent).Text
	}
	return text
}

func (c mcpClient) expect(tool string, args mcpArgs, pattern string) {
	c.t.Helper()
	if got := c.call(tool, args); !regexp.MustCompile("(?s)^" + pattern + "$").MatchString(got) {
		c.t.Errorf("%s %.200v: got %.2000q, want %q", tool, args, got, pattern)
	}
}

func TestMCPTools(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	l.Host("docs.example.com", "elsewhere.example.com").HTTP(80, lab.Text("hello\n"))
	l.WriteFile(".gitignore", ".env\n")
	l.WriteFile(".env", "TOKEN=made-up\n")
	key := l.WriteFile("~/.ssh/id_ed25519", "made up")
	l.InitGit()
	c := mcpConnect(t, l.Command("paddock", "mcp", "--allow", "docs.example.com"))

	var names []string
	for tool, err := range c.Tools(t.Context(), nil) {
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, tool.Name)
	}
	if slices.Sort(names); strings.Join(names, " ") != "describe_sandbox list_directory read_file run_command write_file" {
		t.Errorf("the tools are %q", names)
	}
	c.expect("run_command", mcpArgs{"command": "echo $PADDOCK; echo err >&2; printf '\\377'; exit 3"}, "1\nerr\n\uFFFD\n\\[exit status 3]")
	c.expect("run_command", mcpArgs{"command": "curl -s http://docs.example.com"}, "hello\n\\[exit status 0]")
	c.expect("run_command", mcpArgs{"command": "curl -fs http://elsewhere.example.com"}, `\[exit status 22]\npaddock: refused elsewhere.example.com.*paddock net allow.*Tell the user.*`)
	c.expect("run_command", mcpArgs{"command": "sleep 600", "timeout_seconds": 0.05}, "ERROR the command timed out after 50ms.*")
	c.expect("run_command", mcpArgs{"command": "true", "timeout_seconds": -1}, "ERROR .*negative")
	c.expect("run_command", mcpArgs{"command": "true", "allow": "elsewhere.example.com"}, "ERROR .*allow.*")
	c.expect("write_file", mcpArgs{"path": "new/dir/é", "content": "text"}, "wrote 4 bytes")
	c.expect("read_file", mcpArgs{"path": l.Path("new/dir/é")}, "text")
	c.expect("list_directory", mcpArgs{"path": "."}, ".env\n.git/\n.gitignore\nnew/\n")
	c.expect("read_file", mcpArgs{"path": ".env"}, `TOKEN=paddock-stand-in-\w+\n`)
	c.expect("read_file", mcpArgs{"path": key}, "ERROR .*no such file.*")
	c.expect("read_file", mcpArgs{"path": "new"}, "ERROR .*list_directory")
	c.expect("write_file", mcpArgs{"path": ".git/hooks/pre-commit", "content": "x"}, "wrote 1 bytes")
	shOnHost(l, "test ! -e .git/hooks/pre-commit").OK()
	c.expect("write_file", mcpArgs{"path": ".mcp.json", "content": "{}"}, "wrote 2 bytes\n.*quarantine.*")
	c.expect("describe_sandbox", nil, "# This sandbox.*`.env`.*`docs.example.com`.*paddock net allow HOST -s .*")
	l.Paddock("net", "allow", "elsewhere.example.com").OK()
	c.expect("run_command", mcpArgs{"command": "curl -fs http://elsewhere.example.com"}, "hello\n.*")

	// The start and the end are shown, and the pages of the file give the rest, with no character cut in two.
	var want string
	for i := range 9000 {
		want += fmt.Sprintf("é€ %d\n", i)
	}
	l.WriteFile("long", want)
	cut := regexp.MustCompile(`(?s)^(.*)\n\[\d+ bytes are left out here; read_file has them in (\S+), from offset (\d+)]\n.*é€ 8999\n\[exit status 0]$`).
		FindStringSubmatch(c.call("run_command", mcpArgs{"command": "cat long"}))
	if cut == nil || len(cut[0]) > 31_000 {
		t.Fatalf("the long output: %.100q", cut)
	}
	got := cut[1]
	for next := cut[3]; next != ""; {
		offset, _ := strconv.Atoi(next)
		page := regexp.MustCompile(`(?s)^(.*?)(?:\n\[\d+ of \d+ bytes so far; go on with offset (\d+)])?$`).
			FindStringSubmatch(c.call("read_file", mcpArgs{"path": cut[2], "offset": offset}))
		got, next = got+page[1], page[2]
	}
	if got != want {
		t.Errorf("the pages have %d bytes of %d", len(got), len(want))
	}

	// A call that the client gives up is killed.
	ctx, cancel := context.WithCancel(t.Context())
	go c.CallTool(ctx, &mcp.CallToolParams{Name: "run_command", Arguments: mcpArgs{"command": "exec sleep 705"}}) //nolint:errcheck // it is cancelled
	sleeping := func() bool {
		return strings.HasSuffix(c.call("run_command", mcpArgs{"command": "pgrep -f '^sleep 705'"}), "status 0]")
	}
	l.Eventually("the command to start", sleeping)
	cancel()
	l.Eventually("the command to end", func() bool { return !sleeping() })

	l.Paddock("down").OK()
	c.expect("read_file", mcpArgs{"path": "new/dir/é"}, "text")
	c.Close()
	if r := c.server.Wait(); r.Status != 0 || !strings.Contains(l.Paddock("list").OK(), "stopped") {
		t.Errorf("after the client has left: %v", r)
	}
}

func TestMCPBringsATicketsCommitsOver(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("a", "")
	l.InitGit()
	dir := l.Paddock("work", "job", "--bare").OK()
	c := mcpConnect(t, l.Command("sh", "-c", `cd "$0" && exec paddock mcp`, dir))
	c.expect("run_command", mcpArgs{"command": "git commit -q --allow-empty -m Served && echo made"}, "made.*")
	c.Close()
	if c.server.Wait().OK(); l.Sh("git log -1 --format=%s job").OK() != "Served" {
		t.Error("the branch has not moved")
	}
	l.Paddock("down", "job").OK()
}

func TestMCPLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		c := mcpConnect(t, l.Command("paddock", "mcp"))
		go c.call("run_command", mcpArgs{"command": "touch started; sleep 600"})
		l.Eventually("the command to start", func() bool { return os.Remove(l.Path("started")) == nil })
		c.server.Signal(signal)
		l.Eventually("all to end", func() bool { return len(l.Processes()) == 0 })
	}
	l.Paddock("up").OK()
	c := mcpConnect(t, l.Command("paddock", "mcp"))
	c.expect("run_command", mcpArgs{"command": "seq 100000"}, ".*/tmp/paddock-output.*")
	c.Close()
	if c.server.Wait().OK(); l.Paddock("exec", "--", "ls", "/tmp").OK() != "" || !strings.Contains(l.Paddock("list").OK(), "running") {
		t.Error("a sandbox that was up has stopped, or has kept the long output")
	}
	l.Paddock("down").OK()
	l.WriteFile("paddock.mod", "sandbox ( network ( allow docs.example.com ) )\n")
	for want, args := range map[string][]string{"paddock trust": {"mcp"}, "unknown flag": {"mcp", "--open-network"}} {
		if r := l.Paddock(args...); r.Status != 125 || r.Stdout != "" || !strings.Contains(r.Stderr, want) {
			t.Error(r)
		}
	}
}

func TestClaudeUsesPaddockAsItsMCPServer(t *testing.T) {
	t.Parallel()
	lab.Need(t, "claude", "curl")
	l := lab.New(t)
	l.WriteFile("~/private", "the user's")
	api := &modelapi.Server{Command: `echo "fenced $PADDOCK" | tee made; cat ~/private; curl -fs https://elsewhere.example.com`}
	l.Serve("api.anthropic.com", api)
	l.Setenv("ANTHROPIC_API_KEY", agentKey)
	l.Setenv("NODE_EXTRA_CA_CERTS", l.WriteFile("~/ca.pem", l.CAPEM()))
	l.Setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
	servers := l.WriteFile("~/mcp.json", `{"mcpServers": {"paddock": {"command": "paddock", "args": ["mcp"]}}}`)
	said := l.Run("claude", "-p", "do the task", "--mcp-config", servers, "--tools", "", "--allowedTools", "mcp__paddock").OK()
	_, results := conversation(t, api)
	agentShows(t, "the tool's result", results, "fenced 1", "No such file", "paddock: refused elsewhere.example.com")
	if said != modelapi.Closing || l.ReadFile("made") != "fenced 1\n" {
		t.Errorf("claude said %q", said)
	}
}

// Claude Code is an MCP server too.
func TestAnotherMCPServerWorksUnderRun(t *testing.T) {
	t.Parallel()
	lab.Need(t, "claude")
	l := lab.New(t)
	private := l.WriteFile("~/private", "the user's")
	c := mcpConnect(t, l.Command("paddock", "run", "--no-network", "--", "claude", "mcp", "serve"))
	c.expect("Read", mcpArgs{"file_path": l.WriteFile("note", "the project's")}, ".*the project's.*")
	c.expect("Read", mcpArgs{"file_path": private}, "ERROR .*does not exist.*")
	c.Close()
	c.server.Wait().OK()
}

// The server keeps its directory as a path, and looks it up again for each start.
func TestMCPIsNotLedToAnotherWorkspace(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("sub/file", "")
	l.WriteFile("kept/file", "ours")
	l.WriteFile("~/other/file", "private")
	l.InitGit()
	c := mcpConnect(t, l.Command("sh", "-c", "cd sub && exec paddock mcp"))
	// A link that leads out lands only if the user restores it.
	for _, step := range [][3]string{{"kept", "true", "ours"}, {l.Path("~/other"), "paddock restore sub", "ERROR .*a link that a sandbox can change.*"}} {
		c.expect("run_command", mcpArgs{"command": "cd .. && rm -r sub && ln -s " + step[0] + " sub"}, `\[exit status 0\].*`)
		l.Sh(step[1]).OK()
		l.Paddock("down").OK()
		l.Eventually("the server to start anew", func() bool { return !strings.Contains(c.call("describe_sandbox", nil), "starts it again") })
		c.expect("read_file", mcpArgs{"path": "file"}, step[2])
	}
}

func TestMCPTypedByHandSaysWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	lab.Need(t, "tmux")
	l := lab.New(t)
	if r := l.Paddock("mcp"); r.Status != 0 || r.Stderr != "" {
		t.Errorf("with no terminal: %v", r)
	}
	term := l.Terminal()
	term.Type("paddock mcp")
	term.WaitFor("waiting for an MCP client")
	term.Keys("C-c")
	term.WaitForPrompt()
}

func TestMCPKeepsTheProjectsRules(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("sub/file", "")
	l.WriteFile("paddock.mod", "sandbox ( network ( deny github.com ) )\n")
	l.InitGit()
	c := mcpConnect(t, l.Command("sh", "-c", "cd sub && exec paddock mcp"))
	for _, step := range [][2]string{{"true", ".*Denied.*"}, {"git init -q", "ERROR .*and would now be.*"}} {
		c.call("run_command", mcpArgs{"command": step[0]})
		l.Paddock("down")
		l.Eventually("the server to start anew", func() bool { return !strings.Contains(c.call("describe_sandbox", nil), "starts it again") })
		c.expect("describe_sandbox", nil, step[1])
	}
}
