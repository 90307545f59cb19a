# The gem sources that RubyGems and Bundler are set up to use
hosts_from: ruby
