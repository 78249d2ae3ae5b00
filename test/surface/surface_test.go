package surface

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func describeSource(t *testing.T, source string) []string {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", source, 0)
	must(t, err)
	pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
	must(t, err)
	return describePackage(pkg)
}

func TestBreaksAreCaught(t *testing.T) {
	t.Parallel()
	const source = "package p; const Max = 8; type T struct{ N int `json:\"n\"` }; func (T) Do(count int) {}; func Open() {}"
	const isBreak, isNew = "this is a break", "make surface"
	for _, c := range []struct{ name, old, new, verdict, line string }{
		{"a removal", "; func Open() {}", "", isBreak, "p.Open func()"},
		{"a value", "= 8", "= 9", isBreak, "p.Max const untyped int = 8"},
		{"a tag", `"n"`, `"m"`, isBreak, `p.T.N field int json:"n"`},
		{"a signature", "count int", "count uint", isBreak, "p.T.Do method func(int)"},
		{"a receiver", "(T)", "(*T)", isBreak, "p.T.Do method func(int)"},
		{"an addition", "func Open", "var V bool; func Open", isNew, "p.V var bool"},
		{"a parameter's name", "count", "n", "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "listing.txt")
			must(t, os.WriteFile(path, nil, 0o600))
			must(t, compare(path, describeSource(t, source), true))
			changed := describeSource(t, strings.Replace(source, c.old, c.new, 1))

			expect := func(when string, err error, fails bool) {
				t.Helper()
				if (err != nil) != fails || fails && (!strings.Contains(err.Error(), c.verdict) || !strings.Contains(err.Error(), c.line)) {
					t.Errorf("%s: got %v; want failure %t, with %q and %q", when, err, fails, c.verdict, c.line)
				}
			}
			expect("before -update", compare(path, changed, false), c.verdict != "")
			expect("with -update", compare(path, changed, true), c.verdict == isBreak)
			expect("after -update", compare(path, changed, false), c.verdict == isBreak)
		})
	}
}

func TestJSON(t *testing.T) {
	t.Parallel()
	type inner struct {
		At time.Time `json:"at,omitzero"`
	}
	type doc struct {
		inner
		Rates  []float64 `json:"rates"`
		Body   []byte
		Next   *inner `json:"next,omitempty"`
		Hidden int    `json:"-"`
	}
	want := []string{
		"x object", "x .at time optional", "x .rates array", "x .rates[] number", "x .Body base64",
		"x .next object optional", "x .next.at time optional",
	}
	if diff := cmp.Diff(want, JSON("x", doc{})); diff != "" {
		t.Error(diff)
	}
}
