package random

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"
)

// The most that a configuration may have, with all that it includes. A distribution's has 12 KiB in three files.
const (
	maxConfigBytes = 1 << 20
	maxConfigFiles = 256
)

const defaultSection = "default"

// config is an OpenSSL configuration, read far enough to learn how its sections refer to each other. The format is in
// OpenSSL's manual page config(5).
type config struct {
	container container
	sections  map[string]map[string]string
	// section is the one being read, which an included file starts in and may leave.
	section    string
	includeDir string
	// bytes and files count what has been read, expanded variables included.
	bytes, files int
}

// readConfig takes a file that is missing for an empty one.
func (c container) readConfig(name string) (*config, error) {
	conf := &config{container: c, sections: map[string]map[string]string{}, section: defaultSection}
	if conf.include(name); conf.tooLarge() {
		return nil, fmt.Errorf("the OpenSSL configuration %q has more than %d KiB or %d files, with what it includes",
			name, maxConfigBytes>>10, maxConfigFiles)
	}
	return conf, nil
}

func (c *config) tooLarge() bool { return c.bytes > maxConfigBytes || c.files > maxConfigFiles }

// include skips what cannot be read, as OpenSSL does.
func (c *config) include(name string) {
	c.files++
	f, found := c.container.find(name)
	switch {
	case !found || c.tooLarge():
	case f.IsDir():
		entries, _ := os.ReadDir(f.host)
		for _, entry := range entries {
			if extension := path.Ext(entry.Name()); (extension == ".cnf" || extension == ".conf") && !c.tooLarge() {
				c.include(path.Join(name, entry.Name()))
			}
		}
	case f.Mode().IsRegular():
		if c.bytes += int(f.Size()); c.tooLarge() {
			return
		}
		text, _ := os.ReadFile(f.host)
		joined := strings.NewReplacer("\\\r\n", "", "\\\n", "", "\ufeff", "").Replace(string(text))
		for line := range strings.Lines(joined) {
			if line, _, _ = strings.Cut(line, "#"); !c.tooLarge() {
				c.readLine(strings.TrimSpace(line))
			}
		}
	}
}

func (c *config) readLine(line string) {
	directive := func(name string) (string, bool) {
		rest, is := strings.CutPrefix(line, name)
		return strings.TrimLeft(rest, " \t="), is
	}
	if rest, is := strings.CutPrefix(line, "["); is {
		name, _, _ := strings.Cut(rest, "]")
		c.section = strings.TrimSpace(name)
	} else if rest, is := directive(".include"); is {
		name := c.expand(rest)
		if !path.IsAbs(name) {
			dir, _ := c.container.variable("OPENSSL_CONF_INCLUDE")
			name = path.Join(cmp.Or(dir, c.includeDir), name)
		}
		c.include(name)
	} else if rest, is := directive(".pragma"); is {
		if name, value, _ := strings.Cut(rest, ":"); strings.TrimSpace(name) == "includedir" {
			c.includeDir = strings.TrimSpace(value)
		}
	} else if name, value, is := strings.Cut(line, "="); is {
		section, key := c.qualify(strings.TrimSpace(name))
		if c.sections[section] == nil {
			c.sections[section] = map[string]string{}
		}
		c.sections[section][key] = c.expand(strings.TrimSpace(value))
	}
}

// qualify splits SECTION::KEY, and puts a plain key in the current section.
func (c *config) qualify(name string) (section, key string) {
	if section, key, found := strings.Cut(name, "::"); found {
		return section, key
	}
	return c.section, name
}

// valuePart matches what a value does not mean literally: quoted text, an escaped character, or a variable.
var valuePart = regexp.MustCompile(`"(\\.|[^"])*"|'(\\.|[^'])*'|\\.|\$(\{[\w:]+\}|\([\w:]+\)|\w+(::\w+)?)`)

func (c *config) expand(value string) string {
	return valuePart.ReplaceAllStringFunc(value, func(part string) string {
		switch part[0] {
		case '\\':
			return part[1:]
		case '"', '\'':
			return part[1 : len(part)-1]
		}
		section, key := c.qualify(strings.Trim(part, "${}()"))
		value, set := c.sections[section][key]
		if !set && section == "ENV" {
			value, set = c.container.variable(key)
		}
		if !set {
			value = c.sections[defaultSection][key]
		}
		if c.bytes += len(value); c.tooLarge() {
			return ""
		}
		return value
	})
}

// activatesProvider reports whether a section of modules activates a provider.
func (c *config) activatesProvider(modules string) bool {
	for module, list := range c.sections[modules] {
		if name, _, _ := strings.Cut(module, "."); name != "providers" {
			continue
		}
		for _, provider := range c.sections[list] {
			switch strings.ToLower(c.sections[provider]["activate"]) {
			case "", "0", "no", "false", "off":
			default:
				return true
			}
		}
	}
	return false
}
