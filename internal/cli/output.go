package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// addJSONFlag adds --json, and returns the variable that holds its value.
func addJSONFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

// printJSON prints value as indented JSON, which cannot control a terminal.
func printJSON[T any](w io.Writer, value T) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := w.Write(msg.EscapeJSON(text.Bytes()))
	return err
}

// printJSONLine is like printJSON, but prints one line.
func printJSONLine[T any](w io.Writer, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = w.Write(append(msg.EscapeJSON(text), '\n'))
	return err
}

// printTable prints rows in aligned columns. It escapes every cell.
func printTable(w io.Writer, rows [][]string) error {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = msg.Escape(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	// A row whose last cell is empty would otherwise end in padding.
	for line := range strings.Lines(aligned.String()) {
		if _, err := fmt.Fprintln(w, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

// listCell formats a list as one cell of a table. An empty list is shown as "-".
func listCell(items []string) string { return cmp.Or(strings.Join(items, ", "), "-") }

// plural formats a count with its noun, as in "1 file" or "2 files".
func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
