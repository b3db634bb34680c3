package bench

import (
	"fmt"
	"strings"
)

// A row is one line of the report. Its formats are for Printf.
type row struct {
	name         string
	format       string
	figures      figures
	result       float64
	resultFormat string
	target       target
}

// A target is a bound on a row's result. The zero value is no target.
type target struct{ low, high float64 }

func atLeast(low float64) target { return target{low: low} }
func atMost(high float64) target { return target{high: high} }

func (t target) judge(result float64) string {
	bound, met := fmt.Sprint("at least ", t.low), result >= t.low
	if t.high != 0 {
		bound, met = fmt.Sprint("at most ", t.high), result <= t.high
	}
	switch {
	case t == target{} || result == 0:
		return ""
	case met:
		return bound + ": met"
	default:
		return bound + ": **missed**"
	}
}

// table returns the report as Markdown. What was not measured is left blank.
func table(rows []row) string {
	cell := func(format string, figure float64) string {
		if figure == 0 {
			return ""
		}
		return fmt.Sprintf(format, figure)
	}
	var out strings.Builder
	out.WriteString("\n| | baseline | paddock | srt | paddock's result | target |\n| --- | --: | --: | --: | --- | --- |\n")
	for _, r := range rows {
		fmt.Fprintf(&out, "| %s | %s | %s | %s | %s | %s |\n", r.name,
			cell(r.format, r.figures.baseline), cell(r.format, r.figures.paddock), cell(r.format, r.figures.srt),
			cell(r.resultFormat, r.result), r.target.judge(r.result))
	}
	return out.String() + "\n"
}
