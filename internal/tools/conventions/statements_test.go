package conventions

import (
	"go/ast"
	"go/token"
	"testing"
)

// A header may declare variables for its condition. Anything else gets a line of its own.
func TestHeadersOnlyDeclare(t *testing.T) {
	eachFile(t, func(_ string, file *ast.File, fset *token.FileSet) {
		for node := range ast.Preorder(file) {
			var header ast.Stmt
			switch s := node.(type) {
			case *ast.IfStmt:
				header = s.Init
			case *ast.SwitchStmt:
				header = s.Init
			case *ast.TypeSwitchStmt:
				header = s.Init
			}
			if assign, ok := header.(*ast.AssignStmt); header != nil && (!ok || assign.Tok != token.DEFINE) {
				t.Errorf("%v: the header changes state", fset.Position(header.Pos()))
			}
		}
	})
}
