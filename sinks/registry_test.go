package sinks

import (
	"strings"
	"testing"
)

func TestRegistry(t *testing.T) {
	Register("zeta", Driver{})
	Register("alpha", Driver{Immediate: true})
	t.Cleanup(func() { delete(registry.drivers, "zeta"); delete(registry.drivers, "alpha") })

	for _, url := range []string{"alpha", "ALPHA:x", "alpha://host:1/zeta"} {
		if driver, err := Lookup(url); err != nil || !driver.Immediate {
			t.Errorf("%s gave %+v, %v", url, driver, err)
		}
	}
	for _, url := range []string{"", "beta://ann:hunter2@host", "host=db password=hunter2", "ann:hunter2@host"} {
		if _, err := Lookup(url); err == nil || !strings.Contains(err.Error(), "alpha, zeta") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", url, err)
		}
	}
	defer func() {
		if recover() == nil {
			t.Error("a scheme was registered twice")
		}
	}()
	Register("zeta", Driver{})
}
