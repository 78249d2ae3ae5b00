package surface

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/roq-go/roq/"

func TestSurfaceOfGo(t *testing.T) {
	t.Parallel()
	packages := load(t, module+"client", module+"bsonproto", module+"client/roqtest", module+"client/definitions")
	client, documents := describePackage(packages[0]), describePackage(packages[1])

	// Of bsonproto, only what the client gives a name to is promised.
	exposed := map[string]bool{}
	for _, line := range client {
		name, target, isAlias := strings.Cut(line, " alias ")
		if isAlias {
			exposed[target] = true
		} else if name, _, isConstant := strings.Cut(name, " const "); isConstant {
			exposed["bsonproto."+strings.TrimPrefix(name, "client.")] = true
		}
	}
	lines := slices.Concat(client, describePackage(packages[2]), describePackage(packages[3]))
	for _, line := range documents {
		name := documentName.FindString(line)
		if exposed[name] {
			lines = append(lines, line)
		} else if _, constant, ok := strings.Cut(line, " const "); ok && exposed[documentName.FindString(constant)] {
			t.Errorf("the client exposes the type of %s, and lacks that constant", name)
		}
	}
	for _, line := range lines {
		if strings.HasPrefix(line, "bsonproto.Failure.Reply ") {
			continue // Only a server has a use for the reply.
		}
		for _, name := range documentName.FindAllString(line, -1) {
			if !exposed[name] {
				t.Errorf("a user would have to import %s for: %s", name, line)
			}
		}
	}
	Check(t, "go", lines)
}

var documentName = regexp.MustCompile(`bsonproto\.\w+`)

// load reads the packages' types from what the compiler has left in the build cache.
func load(t *testing.T, paths ...string) (packages []*types.Package) {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, paths)...)
	list.Stderr = t.Output()
	out, err := list.Output()
	must(t, err)
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		open := func(string) (io.ReadCloser, error) { return os.Open(file) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path)
		must(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

func describePackage(pkg *types.Package) (lines []string) {
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		full := strings.TrimPrefix(pkg.Path(), module) + "." + name
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			lines = append(lines, fmt.Sprintf("%s const %s = %s", full, typeName(object.Type()), object.Val().ExactString()))
		case *types.Var:
			lines = append(lines, full+" var "+typeName(object.Type()))
		case *types.Func:
			lines = append(lines, full+" "+typeName(object.Type()))
		case *types.TypeName:
			if object.IsAlias() {
				lines = append(lines, full+" alias "+typeName(types.Unalias(object.Type())))
				continue
			}
			lines = slices.Concat(lines, describeType(full, object.Type()), describeMethods(full, object.Type()))
		}
	}
	return lines
}

func describeType(name string, t types.Type) []string {
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		lines := []string{name + " type struct"}
		for i := range underlying.NumFields() {
			field, role := underlying.Field(i), "field"
			if field.Embedded() {
				role = "embedded"
			}
			if field.Exported() {
				lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s.%s %s %s %s", name, field.Name(), role, typeName(field.Type()), underlying.Tag(i))))
			}
		}
		return lines
	case *types.Interface:
		var methods []string // all on one line, since one more breaks those who implement it
		for method := range underlying.Methods() {
			if method.Exported() {
				methods = append(methods, method.Name()+" "+typeName(method.Type()))
			}
		}
		return []string{name + " type interface{" + strings.Join(methods, "; ") + "}"}
	default:
		return []string{name + " type " + typeName(underlying)}
	}
}

func describeMethods(name string, t types.Type) (lines []string) {
	onValue := types.NewMethodSet(t)
	for selection := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		method, role := selection.Obj(), "method"
		if onValue.Lookup(method.Pkg(), method.Name()) == nil {
			role = "pointer method"
		}
		if method.Exported() {
			lines = append(lines, fmt.Sprintf("%s.%s %s %s", name, method.Name(), role, typeName(method.Type())))
		}
	}
	return lines
}

func typeName(t types.Type) string { return types.TypeString(unnamed(t), (*types.Package).Name) }

// unnamed drops the names of a function's parameters and results, which no caller depends on.
func unnamed(t types.Type) types.Type {
	signature, ok := t.(*types.Signature)
	if !ok || signature.TypeParams().Len() > 0 {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var bare []*types.Var
		for v := range tuple.Variables() {
			bare = append(bare, types.NewParam(token.NoPos, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(bare...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(signature.Params()), strip(signature.Results()), signature.Variadic())
}
