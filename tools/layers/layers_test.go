// Package layers holds the code to what ARCHITECTURE.md says of its areas, its import directions and the binary's roles.
package layers

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	root     = "../../"
	internal = "github.com/paddock-sandbox/paddock/internal/"
	maxAreas = 14
)

var quoted = regexp.MustCompile("`([^`]+)`")

// section returns the text of ARCHITECTURE.md from a heading up to the next one.
func section(t *testing.T, heading string) string {
	t.Helper()
	page, err := os.ReadFile(root + "ARCHITECTURE.md")
	if err != nil {
		t.Fatal(err)
	}
	_, text, found := strings.Cut(string(page), "# "+heading+"\n")
	if !found {
		t.Fatalf("ARCHITECTURE.md has no heading %q", heading)
	}
	text, _, _ = strings.Cut(text, "\n#")
	return text
}

// importsOf returns the packages below internal/ that a file imports.
func importsOf(t *testing.T, name string) (imports []string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
	if err != nil {
		t.Fatal(err)
	}
	for _, spec := range file.Imports {
		if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), internal); ours {
			imports = append(imports, imported)
		}
	}
	return imports
}

func TestEveryAreaIsListed(t *testing.T) {
	areas, err := os.ReadDir(root + "internal")
	if err != nil || len(areas) > maxAreas {
		t.Errorf("there are %d areas, and at most %d may be: %v", len(areas), maxAreas, err)
	}
	table := section(t, "The areas")
	for _, area := range areas {
		if !strings.Contains(table, "(internal/"+area.Name()+")") {
			t.Errorf("the table of areas lacks %s", area.Name())
		}
	}
}

// A layering has the number of each listed package's layer, from 1 at the top.
type layering map[string]int

func readLayering(t *testing.T) layering {
	layers := layering{}
	for i, line := range regexp.MustCompile(`(?m)^\d+\. .*`).FindAllString(section(t, "Import directions"), -1) {
		for _, name := range quoted.FindAllStringSubmatch(line, -1) {
			if _, err := os.Stat(root + "internal/" + name[1]); err != nil || layers[name[1]] != 0 {
				t.Errorf("%s does not exist, or is listed twice", name[1])
			}
			layers[name[1]] = i + 1
		}
	}
	return layers
}

// of returns the layer of a package or of its nearest listed parent, or 0.
func (l layering) of(pkg string) int {
	for pkg != "." && l[pkg] == 0 {
		pkg = path.Dir(pkg)
	}
	return l[pkg]
}

func TestImportsPointDown(t *testing.T) {
	layers, edges := readLayering(t), 0
	err := fs.WalkDir(os.DirFS(root+"internal"), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || strings.HasPrefix(name, "lab/") || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		from := layers.of(path.Dir(name))
		if from == 0 {
			t.Errorf("%s is in no layer", name)
		}
		for _, imported := range importsOf(t, root+"internal/"+name) {
			edges++
			holdsPolicy := imported == "network/gateway" || imported == "network/policy"
			if layers.of(imported) < from || strings.HasPrefix(name, "wall/") && holdsPolicy {
				t.Errorf("%s imports %s", name, imported)
			}
		}
		return nil
	})
	if err != nil || edges == 0 {
		t.Errorf("read %d imports: %v", edges, err)
	}
}

func TestEveryRoleIsListed(t *testing.T) {
	listed := map[string]bool{}
	for row := range strings.Lines(section(t, "The binary's roles")) {
		cells := strings.Split(row, " | ")
		if len(cells) < 2 || !quoted.MatchString(cells[1]) {
			continue
		}
		pkg := strings.Trim(cells[1], "`")
		listed[pkg] = true
		source := sourceOf(t, pkg)
		for _, name := range quoted.FindAllStringSubmatch(cells[0], -1) {
			if !strings.Contains(source, `"`+name[1]+`"`) {
				t.Errorf("%s has no role %s", pkg, name[1])
			}
		}
	}
	for _, pkg := range importsOf(t, root+"main.go") {
		if !listed[pkg] && strings.Contains(sourceOf(t, pkg), "\nfunc Main()") {
			t.Errorf("the table of roles lacks %s", pkg)
		}
	}
}

func sourceOf(t *testing.T, pkg string) string {
	t.Helper()
	var source strings.Builder
	names, _ := filepath.Glob(root + "internal/" + pkg + "/*.go")
	for _, name := range names {
		content, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		source.Write(content)
	}
	return source.String()
}
