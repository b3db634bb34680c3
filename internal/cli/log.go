package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// followBacklog is how many past records `paddock log -f` prints before it follows the log.
const followBacklog = 20

// A logView holds the flags of paddock log, and prints a log as they ask.
type logView struct {
	// sandboxName is empty unless the user named a sandbox.
	sandboxName                    string
	follow, denied, verify, asJSON bool
	out                            *bufio.Writer
}

func (a *app) logCommand() *cobra.Command {
	var view logView
	cmd := &cobra.Command{
		Use:   "log [flags] [NAME]",
		Short: "Show the sandbox's log of commands, connections and refusals",
		Example: `  paddock log -f
  paddock log --denied`,
		Args: argsBetween(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && view.sandboxName != "" {
				return msg.WithHint(errors.New("the sandbox is named twice"), "give NAME or -s NAME")
			}
			if len(args) == 1 {
				view.sandboxName = args[0]
			}
			if view.verify && (view.follow || view.denied) {
				return msg.WithHint(errors.New("--verify checks the whole log, once"), "leave out -f and --denied")
			}
			box, err := view.findSandbox()
			if err != nil {
				return err
			}
			view.out = bufio.NewWriter(cmd.OutOrStdout())
			if view.verify {
				a.status, err = view.verifyLog(box)
			} else {
				err = view.show(cmd.Context(), box)
			}
			return cmp.Or(err, view.out.Flush())
		},
	}
	addSandboxNameFlag(cmd, &view.sandboxName)
	cmd.Flags().BoolVarP(&view.follow, "follow", "f", false, "show the latest records, then wait for new ones")
	cmd.Flags().BoolVar(&view.denied, "denied", false, "show only what was refused, grouped by host, and how to allow it")
	cmd.Flags().BoolVar(&view.verify, "verify", false, "check that no record in the log was changed, moved or removed")
	cmd.Flags().BoolVar(&view.asJSON, "json", false, "print JSON")
	return cmd
}

// findSandbox returns the sandbox whose log is wanted, and never creates one. A named sandbox is found without its
// workspace, because the log outlives the workspace.
func (v *logView) findSandbox() (store.Sandbox, error) {
	env, err := openEnvironment()
	if err != nil {
		return store.Sandbox{}, err
	}
	var id store.ID
	if v.sandboxName != "" {
		id, err = store.ParseID(v.sandboxName)
	} else {
		var identity config.Identity
		identity, err = env.identify("")
		id = identity.ID
	}
	if err != nil {
		return store.Sandbox{}, err
	}
	box, err := env.store.Find(id)
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return box, err
	case v.sandboxName != "":
		return box, msg.WithHint(fmt.Errorf("there is no sandbox %s", id), "check the name, or run paddock log in its project")
	case v.verify:
		return box, msg.WithHint(errors.New("nothing has run here, so there is no log to check"), "change to the project, or name its sandbox")
	}
	notify("nothing has run here yet")
	return box, nil
}

// show prints the log, and with -f keeps printing new records.
func (v *logView) show(ctx context.Context, box store.Sandbox) error {
	reader := audit.NewReader(box.Dir)
	defer reader.Close()
	if !v.follow {
		if v.denied {
			return v.summarizeDenials(reader)
		}
		return reader.Each(v.printLine)
	}
	if err := v.catchUp(reader); err != nil {
		return err
	}
	if err := v.out.Flush(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		waitForHangup(os.Stdout)
		cancel()
	}()
	return reader.Follow(ctx, func(line audit.Line) error { return cmp.Or(v.printLine(line), v.out.Flush()) })
}

// catchUp moves the reader to the record at which -f starts to follow.
func (v *logView) catchUp(reader *audit.Reader) error {
	switch {
	case !v.denied:
		return reader.SeekLast(followBacklog)
	case v.asJSON:
		// A stream of JSON records cannot start with a summary, so it has every refusal from the beginning.
		return nil
	}
	return v.summarizeDenials(reader)
}

// summarizeDenials reads the log to its end, and prints the refusals grouped by host.
func (v *logView) summarizeDenials(reader *audit.Reader) error {
	denials, err := reader.Denials()
	if err != nil {
		return err
	}
	return v.printDenials(denials)
}

// waitForHangup returns when the reader of f has gone away. Without it, following a quiet log would never end, because
// a closed pipe is otherwise noticed only by a write.
func waitForHangup(f *os.File) {
	fds := []unix.PollFd{{Fd: int32(f.Fd())}}
	for fds[0].Revents&(unix.POLLERR|unix.POLLHUP) == 0 {
		_, _ = unix.Poll(fds, 0) // If polling fails, the next write ends the program.
		time.Sleep(100 * time.Millisecond)
	}
}

// printLine prints one record, unless --denied filters it out.
func (v *logView) printLine(line audit.Line) (err error) {
	switch {
	case line.Damaged:
		err = v.out.Flush()
		notify("skipped a damaged line in the log: paddock log --verify says where")
	case v.denied && line.Verdict != audit.Refused:
		// The user asked only for refusals.
	case v.asJSON:
		// The records that paddock wrote are escaped already, so escaping changes only a line that was tampered with.
		_, err = io.WriteString(v.out, msg.Escape(string(line.Text))+"\n")
	default:
		text := fmt.Sprintf("%s  %-8s %s", line.Time.Local().Format(time.DateTime), line.Label(), line.Detail())
		_, err = io.WriteString(v.out, strings.TrimRight(text, " ")+"\n")
		if v.denied && len(line.Allow) > 0 {
			v.printAllow(line.Allow)
		}
	}
	return err
}

func (v *logView) printDenials(denials []audit.Denial) error {
	if v.asJSON {
		return printJSON(v.out, denials)
	}
	if len(denials) == 0 {
		notify("nothing was refused")
	}
	for _, denial := range denials {
		times := "once"
		if denial.Count > 1 {
			times = fmt.Sprintf("%d times", denial.Count)
		}
		fmt.Fprintf(v.out, "%s  %s, last at %s\n  %s\n", msg.Escape(cmp.Or(denial.Host, "other hosts")), times, denial.Last.Local().Format(time.DateTime),
			msg.Escape(cmp.Or(denial.Reason, "only counted, in a flood of refusals")))
		if denial.Remedy != "" {
			fmt.Fprintf(v.out, "  %s\n", msg.Escape(denial.Remedy))
		}
		for _, rule := range denial.Allow {
			v.printAllow(rule)
		}
	}
	return nil
}

// printAllow prints the command that would add rule, ready to paste into a shell.
func (v *logView) printAllow(rule []string) {
	fmt.Fprint(v.out, "  paddock net allow")
	if v.sandboxName != "" {
		fmt.Fprint(v.out, " -s ", msg.Quote(v.sandboxName))
	}
	if strings.HasPrefix(rule[0], "-") {
		fmt.Fprint(v.out, " --") // The sandbox chose this host name, so it must not be read as a flag.
	}
	for _, word := range rule {
		fmt.Fprint(v.out, " ", msg.Quote(word))
	}
	fmt.Fprintln(v.out)
}

// verifyLog checks the log's hash chain and prints the result. The status is 1 if the log is not intact.
func (v *logView) verifyLog(box store.Sandbox) (status int, err error) {
	report, err := audit.Verify(box.Dir)
	if err != nil {
		return 0, err
	}
	if !report.Intact {
		status = 1
	}
	if v.asJSON {
		return status, printJSON(v.out, report)
	}
	for _, fault := range report.Faults {
		fmt.Fprintln(v.out, msg.Escape(fault.String()))
	}
	if report.Intact && report.Records == 0 {
		fmt.Fprintln(v.out, "the log is empty")
	} else if report.Intact {
		fmt.Fprintf(v.out, "intact: records %d to %d; the last has the hash %s\n", report.First, report.Last, report.Hash)
	}
	if report.Unfinished {
		fmt.Fprintln(v.out, "the log ends in an unfinished line, as after a crash; the next write removes it and records that")
	}
	return status, nil
}
