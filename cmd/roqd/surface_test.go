package main

import (
	"testing"

	"github.com/roq-go/roq/internal/surface"
)

func TestSurface(t *testing.T) {
	t.Parallel()
	root := newDaemon().command()
	root.InitDefaultVersionFlag()
	surface.Check(t, "roqd", surface.Commands(root))
}
