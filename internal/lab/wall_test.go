package lab

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestUnknownWall(t *testing.T) {
	t.Setenv("PADDOCK_LAB_WALL", "hedge")
	if w, err := chosenWall(); err == nil {
		t.Errorf("chose %v", w.name)
	}
}

func lines(t *testing.T, path, prefix string) (found []string) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(content)) {
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), prefix); ok {
			found = append(found, rest)
		}
	}
	return found
}

func TestDocsTableMatchesWhatIsSkipped(t *testing.T) {
	want := []string{"wall"}
	rule := "---"
	for _, ability := range abilities() {
		want[0] += " | " + string(ability)
		rule += " | ---"
	}
	want = append(want, rule)
	for _, w := range walls() {
		row := w.name
		for _, ability := range abilities() {
			if slices.Contains(w.lacks, ability) {
				row += " | no"
			} else {
				row += " | yes"
			}
		}
		want = append(want, row)
	}
	table := strings.Join(want, " |\n| ") + " |"
	if got := strings.Join(lines(t, "../../docs/reference/walls.md", "| "), "\n| "); got != table {
		t.Errorf("the one table of docs/reference/walls.md must be:\n| %s", table)
	}
}

func TestCIRunsEveryWall(t *testing.T) {
	runs := lines(t, "../../.ci/run", "wall ")
	for _, w := range walls()[1:] {
		if !slices.ContainsFunc(runs, func(run string) bool { return strings.Fields(run)[0] == w.name }) {
			t.Errorf(".ci/run has no line: wall %s", w.name)
		}
	}
}

func TestTheWorkflowRunsEveryWall(t *testing.T) {
	var names []string
	for _, w := range walls() {
		names = append(names, w.name)
	}
	want := "[" + strings.Join(names, ", ") + "]"
	if got := lines(t, "../../.github/workflows/ci.yml", "wall: "); !slices.Equal(got, []string{want}) {
		t.Errorf("the workflow's matrix is %v, want %s", got, want)
	}
}
