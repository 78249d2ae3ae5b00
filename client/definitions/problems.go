package definitions

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// maxProblems is how many of a file's problems an error lists.
const maxProblems = 20

// problems collects what is wrong with a file, so that one run can report it all.
type problems struct {
	first []problem
	count int
}

type problem struct {
	line int
	text string
}

func (p *problems) addf(line int, format string, args ...any) {
	p.count++
	if p.count <= maxProblems {
		p.first = append(p.first, problem{line, fmt.Sprintf(format, args...)})
	}
}

// err returns nil, or an error with a line for each problem.
func (p *problems) err(file string) error {
	slices.SortStableFunc(p.first, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	errs := convert(p.first, func(p problem) error { return fmt.Errorf("%s:%d: %s", file, p.line, p.text) })
	if more := p.count - len(p.first); more > 0 {
		errs = append(errs, fmt.Errorf("and %d more", more))
	}
	return errors.Join(errs...)
}
