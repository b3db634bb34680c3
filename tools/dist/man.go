package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/paddock-sandbox/paddock/internal/cli"
)

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// roff keeps text from being read as a request or an escape.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n", "\n\\&").Replace(text)
}

// manPage returns a command's help in the macros of man(7). cobra's own pages lose the names of the flags' values.
func manPage(r *release, cmd *cobra.Command) (page []byte) {
	line := func(format string, texts ...string) {
		for _, text := range texts {
			format = strings.Replace(format, "%", strings.ReplaceAll(roff(text), "%", `\[u0025]`), 1)
		}
		page = append(page, format+"\n"...)
	}
	page = fmt.Appendf(page, ".TH %s 1 %s \"paddock\"\n.ad l\n.nh\n", strings.ToUpper(pageName(cmd)), r.time.Format(time.DateOnly))
	line(".SH NAME\n% \\- %\n.SH SYNOPSIS\n%\n.SH DESCRIPTION", pageName(cmd), cmd.Short, cmd.UseLine())
	for paragraph := range strings.SplitSeq(cmp.Or(cmd.Long, cmd.Short+"."), "\n\n") {
		if strings.Contains(paragraph, "  ") {
			line(".PP\n.EX\n%\n.EE", paragraph)
		} else {
			line(".PP\n%", paragraph)
		}
	}
	if cmd.HasFlags() {
		line(".SH OPTIONS")
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(f)
		line(".TP\n\\fB%\\fR \\fI%\\fR\n%", strings.TrimPrefix("-"+f.Shorthand+", --"+f.Name, "-, "), value, usage)
	})
	if cmd.Example != "" {
		line(".SH EXAMPLES\n.EX\n%\n.EE", cmd.Example)
	}
	line(".SH SEE ALSO")
	for _, other := range cli.Documented(cmd.Root()) {
		if other == cmd.Parent() || other.Parent() == cmd {
			line(".TP\n\\fB%\\fR(1)\n%", pageName(other), other.Short)
		}
	}
	return page
}
