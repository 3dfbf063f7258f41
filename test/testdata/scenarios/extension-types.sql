-- Extension types are known by what they are, wherever they are installed and whatever else has their name.
create schema addons;
create extension hstore schema addons;
create extension ltree schema addons;
create extension citext;
create type public.hstore as enum ('an impostor');
create domain email as citext;
create table item (mail email primary key, tags addons.hstore, all_tags addons.hstore[], place addons.ltree, fake public.hstore);
insert into item values
  ('Ann@Example.org', 'k=>v, ""=>"", long_key=>null, "\\"=>"\"", n=>"NULL"', array['a=>1', '', null]::addons.hstore[], 'a.bb.ccc_1', 'an impostor'),
  ('', '', '{}', '', null);
update item set tags = (select addons.hstore(array_agg(n::text), array_agg(md5(n::text))) from generate_series(1, 400) n) where mail = '';
alter extension ltree set schema public;
update item set mail = 'ann@example.org' where mail <> '';
delete from item;
