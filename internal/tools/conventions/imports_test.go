package conventions

import (
	"go/ast"
	"go/token"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/missive/missive"

// levels is the tree of docs/architecture.md, lowest first. A package may import its own level
// and those below. A name that ends in a slash stands for the folders inside it.
var levels = [][]string{
	{"message", "congestion", "internal/wire"},
	{"internal/base/"},
	{"route"},
	{"internal/wire/"},
	{"internal/socket/", "internal/muxer", "internal/muxer/"},
	{"transport/"},
	{"internal/layer/conn/"},
	{"internal/layer/channel/"},
	{"internal/layer/bond"},
	{"internal/handler"},
	{"internal/session"},
	{"internal/session/"},
	{"internal/peers/"},
	{"internal/peers"},
	{"internal/service/"},
	{"internal/hostbridge"},
	{"."},
	{"typed", "typed/", "mesh", "mesh/", "metrics", "missivetest", "internal/tunnel", "internal/direct", "share", "share/", "mdns", "mdns/", "portmap", "portmap/", "autonat"},
	{"libp2phost", "ilp", "ilp/"},
	{"cmd/", "examples/", "bench", "bench/", "interop", "interop/", "internal/test/", "internal/tools/"},
}

func levelOf(pkg string) int {
	return slices.IndexFunc(levels, func(names []string) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			return pkg == name || strings.HasSuffix(name, "/") && strings.HasPrefix(pkg, name)
		})
	})
}

func TestImportsPointDown(t *testing.T) {
	eachFile(t, func(name string, file *ast.File, _ *token.FileSet) {
		if strings.HasSuffix(name, "_test.go") {
			return
		}
		level := levelOf(path.Dir(name))
		if level < 0 {
			t.Errorf("%s has no level in the tree", name)
			return
		}
		for _, spec := range file.Imports {
			rest, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if imported := path.Join(".", rest); ours && levelOf(imported) > level {
				t.Errorf("%s imports %s, which is above it", name, imported)
			}
		}
	})
}
