package web

import (
	"testing"

	"github.com/roq-go/roq/test/surface"
)

func TestSurface(t *testing.T) {
	t.Parallel()
	lines := append(Patterns(), surface.JSON("any failure:", errorReply{})...)
	document := func(doc any) any {
		if m, ok := doc.(media); ok {
			return m.item
		}
		return doc
	}
	for _, route := range new(Server).apiRoutes() {
		lines = append(lines, surface.JSON(route.pattern+" body:", document(route.body))...)
		lines = append(lines, surface.JSON(route.pattern+" reply:", document(route.reply))...)
	}
	surface.Check(t, "http", lines)
}
