package main

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/txtar"
)

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// loadModule compiles the module in the working directory. It returns the packages
// that others can import, and an importer of all that those depend on. The importer
// is the standard library's, which always reads what its own compiler writes.
func loadModule() (public []*types.Package, dependencies types.Importer, err error) {
	names, err := goList("-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	if err != nil {
		return nil, nil, err
	}
	paths := slices.DeleteFunc(strings.Fields(names), isInternal)
	compiled, err := goList(append([]string{"-deps", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)
	if err != nil {
		return nil, nil, err
	}
	files := map[string]string{}
	for line := range strings.Lines(compiled) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	dependencies = importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		if files[path] == "" {
			return nil, fmt.Errorf("no public package depends on %s", path)
		}
		return os.Open(files[path])
	})
	for _, path := range paths {
		pkg, err := dependencies.Import(path)
		if err != nil {
			return nil, nil, err
		}
		public = append(public, pkg)
	}
	return public, dependencies, nil
}

func goList(args ...string) (string, error) {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go list: %w", err)
	}
	return string(out), nil
}

// parseRecord type-checks a record's packages.
func parseRecord(text []byte, dependencies types.Importer) (*apidiff.Module, error) {
	r := &record{sections: txtar.Parse(text).Files, dependencies: dependencies, checked: map[string]*types.Package{}}
	module := new(apidiff.Module)
	for _, section := range r.sections {
		pkg, err := r.Import(section.Name)
		if err != nil {
			return nil, err
		}
		module.Packages = append(module.Packages, pkg)
	}
	return module, nil
}

// A record imports its own packages as they were recorded, and others as they are now.
type record struct {
	sections     []txtar.File
	dependencies types.Importer
	checked      map[string]*types.Package
}

func (r *record) Import(path string) (*types.Package, error) {
	i := slices.IndexFunc(r.sections, func(f txtar.File) bool { return f.Name == path })
	if i < 0 {
		return r.dependencies.Import(path)
	}
	if pkg := r.checked[path]; pkg != nil {
		return pkg, nil
	}
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, path, r.sections[i].Data, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	for _, decl := range file.Decls {
		if f, ok := decl.(*ast.FuncDecl); ok {
			f.Body = new(ast.BlockStmt) // the checker wants one of a generic function
		}
	}
	config := types.Config{Importer: r, IgnoreFuncBodies: true}
	r.checked[path], err = config.Check(path, fset, []*ast.File{file}, nil)
	return r.checked[path], err
}
