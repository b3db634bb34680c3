package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/cli"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

// A docPage is a Markdown file of the repository.
type docPage struct {
	name   string // from the repository's top
	prose  string // all but the blocks
	blocks []docBlock
}

type docBlock struct{ language, text string }

func docPages(t *testing.T) (pages []docPage) {
	t.Helper()
	top, _ := filepath.Glob("../*.md")
	index, _ := filepath.Glob("../docs/*.md")
	manual, _ := filepath.Glob("../docs/*/*.md")
	if len(top) == 0 || len(index) == 0 || len(manual) == 0 {
		t.Fatal("the pages were not found")
	}
	fenced := regexp.MustCompile("(?ms)^ *```(.*?)\n(.*?)^ *```$")
	for _, path := range slices.Concat(top, index, manual) {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		page := docPage{name: strings.TrimPrefix(path, "../"), prose: fenced.ReplaceAllString(string(content), "")}
		for _, m := range fenced.FindAllStringSubmatch(string(content), -1) {
			page.blocks = append(page.blocks, docBlock{m[1], m[2]})
		}
		pages = append(pages, page)
	}
	return pages
}

// in returns the blocks that are marked with one of the languages.
func (p docPage) in(languages ...string) []docBlock {
	return slices.DeleteFunc(slices.Clone(p.blocks), func(b docBlock) bool { return !slices.Contains(languages, b.language) })
}

// anchors returns the page's headings, as GitHub names them in a link.
func (p docPage) anchors() (names []string) {
	dropped := regexp.MustCompile(`[^\w -]`)
	for _, heading := range submatches(`(?m)^#+ (.*)`, p.prose) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

func submatches(pattern, s string) (found []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(s, -1) {
		found = append(found, m[1])
	}
	return found
}

func TestDocsLinksResolve(t *testing.T) {
	t.Parallel()
	const index = "docs/README.md"
	pages, anchors, indexed := docPages(t), map[string][]string{}, map[string]bool{}
	for _, page := range pages {
		anchors[page.name] = page.anchors()
	}
	for _, page := range pages {
		for _, link := range submatches(`\]\(([^):]+)\)`, page.prose) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page.name
			if file != "" {
				target = filepath.Join(filepath.Dir(page.name), file)
			}
			if _, err := os.Stat("../" + target); err != nil || !filepath.IsLocal(target) || anchor != "" && !slices.Contains(anchors[target], anchor) {
				t.Errorf("%s: the link to %s leads nowhere", page.name, link)
			}
			indexed[target] = indexed[target] || page.name == index
		}
	}
	for _, page := range pages {
		if strings.HasPrefix(page.name, "docs/") && page.name != index && !indexed[page.name] {
			t.Errorf("%s has no link to %s", index, page.name)
		}
	}
}

// parseCommand reads what follows "paddock" as the command line would. Prose may name a verb without its arguments.
func parseCommand(line string) error {
	line = strings.NewReplacer("[flags]", "", "[", "", "]", "", "VERB", "run").Replace(line)
	words, err := cli.SeparateAgentArgs(cli.Commands(), regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`).FindAllString(line, -1))
	if err != nil {
		return err
	}
	cmd, rest, err := cli.Commands().Find(words)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	switch args := cmd.Flags().Args(); {
	case len(args) == 0:
		return nil
	case cmd.HasParent() && cmd.HasSubCommands() && cmd.Name() != "import":
		return fmt.Errorf("there is no verb %s", args[0])
	default:
		return cmd.ValidateArgs(args)
	}
}

func TestDocsNameRealVerbsAndFlags(t *testing.T) {
	t.Parallel()
	for _, line := range []string{"stat", "net permit x", "run --alow x -- true", "list extra", "diff -s"} {
		if parseCommand(line) == nil {
			t.Errorf("paddock %s parses", line)
		}
	}
	found := 0
	check := func(where string, texts []string) {
		for _, text := range texts {
			for _, line := range submatches(`(?:^\s*|=\S* |[|&;] |-- |\$\()paddock (.*?)(?:\)| [|&;>#]|$)`, text) {
				found++
				if err := parseCommand(line); err != nil {
					t.Errorf("%s: paddock %s: %v", where, line, err)
				}
			}
		}
	}
	for _, page := range docPages(t) {
		check(page.name, submatches("`([^`]+)`", strings.ReplaceAll(page.prose, "\n", " ")))
		for _, block := range page.in("sh") {
			check(page.name, strings.Split(block.text, "\n"))
		}
	}
	for _, cmd := range cli.Documented(cli.Commands()) {
		check(cmd.CommandPath()+" --help", strings.Split(cmd.Example, "\n"))
	}
	if found < 100 {
		t.Errorf("only %d commands were found", found)
	}
}

// Each block that is marked paddock.mod must be a valid file of the user's, or with includes of a project.
func TestDocsExamplesAreValid(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	found := 0
	for _, page := range docPages(t) {
		for _, block := range page.in("paddock.mod") {
			found++
			own, project := block.text, ""
			if strings.Contains(own, "includes (") {
				own, project = project, own
			}
			l.WriteFile("~/.config/paddock/paddock.mod", own)
			l.WriteFile("paddock.mod", project)
			if r := l.Paddock("config"); r.Status != 0 {
				t.Errorf("%s:\n%s\n%v", page.name, block.text, r)
			}
		}
	}
	if found < 4 {
		t.Errorf("only %d examples were found", found)
	}
}

// The threat model names the tests of each promise. Any other page may name tests too, and so may a reason for leaving a command out.
func TestDocsNameRealTests(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob("*_test.go")
	var source strings.Builder
	for _, file := range files {
		content, _ := os.ReadFile(file)
		source.Write(content)
	}
	var names []string
	for _, page := range docPages(t) {
		named := submatches("`(Test\\w+)`", page.prose)
		if page.name == "docs/design/threat-model.md" && len(named) == 0 {
			t.Errorf("%s names no test", page.name)
		}
		names = append(names, named...)
	}
	for _, run := range docRuns() {
		for _, reason := range run.left {
			names = append(names, submatches(`\b(Test\w+)`, reason)...)
		}
	}
	for _, name := range names {
		if !strings.Contains(source.String(), "func "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
}
