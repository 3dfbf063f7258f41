-- Hundreds of subtransactions, side by side and nested, overflow the server's cache while others commit.
create table leaf (id int primary key);
create function nest(depth int) returns void language plpgsql as $$ begin
  insert into leaf values (-depth);
  if depth < 100 then perform nest(depth + 1); end if;
  if depth = 80 then raise exception 'undo the deepest'; end if;
exception when raise_exception then null;
end $$;
begin;
do $$ begin
  for n in 1..400 loop
    begin insert into leaf values (n); assert n % 7 > 0; exception when assert_failure then null; end;
  end loop;
end $$;
\session b
insert into leaf values (1000);
checkpoint;
begin;
select nest(1);
\session c
checkpoint;
\session a
delete from leaf where id in (1, 400, 1000);
\session b
commit;
\session a
commit;
