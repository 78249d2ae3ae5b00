package main

import (
	"testing"

	"github.com/roq-go/roq/test/surface"
)

func TestSurface(t *testing.T) {
	t.Parallel()
	root := newInvocation().command()
	root.InitDefaultVersionFlag()
	surface.Check(t, "roqd", surface.Commands(root))
}
