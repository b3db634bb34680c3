package paddock_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// A line of testdata/api.txt that has been released can never be changed or taken out.
func TestExportedNamesAreAsListed(t *testing.T) {
	var got []string
	paths, _ := filepath.Glob("*.go")
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		ast.FileExports(file)
		ast.Inspect(file, func(node ast.Node) bool {
			lines, deeper := declared(node)
			got = append(got, lines...)
			return deeper
		})
	}
	slices.Sort(got)
	want, err := os.ReadFile("testdata/api.txt")
	if diff := cmp.Diff(strings.Split(strings.TrimSpace(string(want)), "\n"), got); diff != "" || err != nil {
		t.Errorf("%v (-listed +exported):\n%s", err, diff)
		t.Log("all:\n" + strings.Join(got, "\n"))
	}
}

// declared returns a line for each name that a node declares, or else that its children are to be looked at.
func declared(node ast.Node) (lines []string, deeper bool) {
	switch n := node.(type) {
	case *ast.FuncDecl:
		name := n.Name.Name
		if n.Recv != nil {
			receiver := types.ExprString(n.Recv.List[0].Type)
			if name = "(" + receiver + ") " + name; !token.IsExported(strings.TrimPrefix(receiver, "*")) {
				return nil, false
			}
		}
		lines = append(lines, "func "+name+strings.TrimPrefix(types.ExprString(n.Type), "func"))
	case *ast.ValueSpec:
		if n.Type == nil {
			return []string{"var " + n.Names[0].Name}, false
		}
		lines = append(lines, "const "+n.Names[0].Name+" "+types.ExprString(n.Type)+" = "+types.ExprString(n.Values[0]))
	case *ast.TypeSpec:
		fields, ok := n.Type.(*ast.StructType)
		if !ok {
			return []string{"type " + n.Name.Name + " " + types.ExprString(n.Type)}, false
		}
		lines = append(lines, "type "+n.Name.Name+" struct")
		for _, field := range fields.Fields.List {
			for _, name := range field.Names {
				lines = append(lines, "type "+n.Name.Name+" struct, "+name.Name+" "+types.ExprString(field.Type))
			}
		}
	}
	return lines, lines == nil
}
