package main

import (
	"fmt"
	"io"
	"strings"
)

const progressCells = 20

// progressBar redraws one line of a terminal.
type progressBar struct {
	out    io.Writer
	label  string
	hidden bool
	drawn  string
}

func (b *progressBar) show(fraction float64) {
	full := int(fraction * progressCells)
	b.draw(fmt.Sprintf("%9s  [%-*s] %3.0f%%", b.label, progressCells, strings.Repeat("#", full), 100*fraction))
}

func (b *progressBar) erase() { b.draw("") }

func (b *progressBar) draw(line string) {
	if !b.hidden && line != b.drawn {
		b.drawn = line
		_, _ = io.WriteString(b.out, "\r"+eraseLine+line) // A bar that cannot be drawn must not stop the work.
	}
}
