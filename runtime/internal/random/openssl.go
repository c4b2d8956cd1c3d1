package random

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice-dev/sluice/snapshot"
)

// commonConfig is where most distributions keep the configuration, and so where a package installed later puts it.
const commonConfig = "/etc/ssl/openssl.cnf"

// defaultConfigs lists where a build of OpenSSL looks without OPENSSL_CONF: Debian's, Red Hat's, most other
// distributions', and then one with a prefix of its own, such as conda's.
func (c container) defaultConfigs() []string {
	names := []string{"/usr/lib/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf", commonConfig}
	for _, dir := range c.searchPath() {
		if name := path.Join(c.absolute(dir), "../ssl/openssl.cnf"); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// opensslFiles returns the file for OPENSSL_CONF to name, and changes to the default ones for a process that has lost
// that variable.
func (c container) opensslFiles(name string) ([]snapshot.AddedFile, error) {
	var files []snapshot.AddedFile
	var seen []string
	for _, candidate := range c.defaultConfigs() {
		f, found := c.find(candidate)
		if !found || !f.Mode().IsRegular() {
			continue
		}
		// Replacing a link leaves its target as it was, so that dpkg does not stop an upgrade to ask about it.
		var err error
		switch added := (snapshot.AddedFile{Path: candidate}); {
		case c.isLink(candidate):
			added.Content, err = c.extendConfig(f.guest, true)
			files = append(files, added)
		case !f.mounted && !slices.Contains(seen, f.guest):
			added.Content, err = c.extendConfig(f.guest, false)
			added.Append = true
			files = append(files, added)
		}
		if err != nil {
			return nil, err
		}
		seen = append(seen, f.guest)
	}
	own, set := c.variable("OPENSSL_CONF")
	switch {
	case !set:
		own = append(seen, commonConfig)[0]
	case own == "":
		own = "/dev/null"
	default:
		// The file might be a link that is replaced above, and a process may change its directory.
		if f, found := c.find(own); found {
			own = f.guest
		}
		own = c.absolute(own)
	}
	content, err := c.extendConfig(own, true)
	return append(files, snapshot.AddedFile{Path: name, Content: content}), err
}

// usualSections are the names that people give a section of modules. They serve for a file that appears or changes
// after the boot.
var usualSections = []string{"openssl_init", "nodejs_init", "default_conf", "default_modules"}

var (
	sectionName = regexp.MustCompile(`^[\w!%&*+,./;?@^~| -]+$`)
	quoted      = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)
)

// extendConfig returns text that adds the kernel's generator to the configuration in the file own. The text includes
// that file, or else is to be appended to it.
//
// OpenSSL runs the modules of one section in order and stops at the first that fails. It ignores what follows a dot in
// a module's name, so one can run twice. Sluice's go before the file's own, which may fail, and again after them,
// since they may choose a generator.
func (c container) extendConfig(own string, include bool) ([]byte, error) {
	conf, err := c.readConfig(own)
	if err != nil {
		return nil, err
	}
	var before, after strings.Builder
	before.WriteString("\n\n# Added by Sluice, so that clones of this sandbox share no random numbers.\n[default]\n")
	after.WriteString("[default]\n")
	sections := slices.Clone(usualSections)
	// Node has a setting of its own. Each one's fallback is at the same place in usualSections.
	for i, setting := range []string{"openssl_conf", "nodejs_conf"} {
		name, set := conf.sections[defaultSection][setting]
		if !sectionName.MatchString(name) {
			name = usualSections[i]
		}
		if !slices.Contains(sections, name) {
			sections = append(sections, name)
		}
		// The file may include another that Sluice has extended, so its own choice is repeated last.
		text := &before
		if set {
			text = &after
		}
		fmt.Fprintf(text, "%s = %s\n", setting, name)
	}
	for _, section := range sections {
		// The default provider is loaded unasked only while no other is activated.
		providers := "sluice_with_default"
		if conf.activatesProvider(section) {
			providers = "sluice_alone"
		}
		fmt.Fprintf(&before, "[%s]\nproviders.sluice = %s\nrandom.sluice_first = sluice_random\n", section, providers)
		fmt.Fprintf(&after, "[%s]\nrandom.sluice_last = sluice_random\nengines.sluice = sluice_engines\n", section)
	}
	if include {
		fmt.Fprintf(&before, "[default]\n.include = \"%s\"\n", quoted.Replace(own))
	}
	return []byte(before.String() + after.String() + ownSections), nil
}

// ownSections must suit any OpenSSL, also one that cannot load the library. So an error is not fatal, the generator is
// only preferred, and the engine is optional. path is where OpenSSL looks for a module that it does not know.
const ownSections = `[sluice_with_default]
default = sluice_default
sluice = sluice_provider
[sluice_alone]
sluice = sluice_provider
[sluice_default]
activate = 1
[sluice_provider]
module = ` + library + `
activate = 1
[sluice_random]
random = CTR-DRBG
properties = ?provider=sluice,-fips
[sluice_engines]
sluice = sluice_engine
[sluice_engine]
engine_id = ` + library + `
soft_load = 1
default_algorithms = RAND
[default]
config_diagnostics = 0
path = ` + library + `
`
